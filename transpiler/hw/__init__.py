"""Operations that stand for the hardware's own: MMA instructions, TMA, and pipelines in shared memory."""

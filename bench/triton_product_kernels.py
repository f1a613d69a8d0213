"""Matmuls and attention in the styles in which Triton's users write them."""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def place_in_bands(tile, M, N, BM: tl.constexpr, BN: tl.constexpr):
    """Tiles go down bands of 8 rows of tiles, so that those that run together share their operands."""
    across = tl.cdiv(N, BN)
    top = tile // (8 * across) * 8
    height = min(tl.cdiv(M, BM) - top, 8)
    within = tile % (8 * across)
    return top + within % height, within // height


@triton.jit
def masked(a, b, c, M, N, K, a_m, a_k, b_k, b_n, c_m, c_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Tiles of pointers advance, and every access has a mask."""
    tile_m, tile_n = place_in_bands(tl.program_id(0), M, N, BM, BN)
    rows = tile_m * BM + tl.arange(0, BM)
    cols = tile_n * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    a_tile = a + rows[:, None] * a_m + depth[None, :] * a_k
    b_tile = b + depth[:, None] * b_k + cols[None, :] * b_n
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        left = tl.load(a_tile, mask=(rows[:, None] < M) & (k + depth[None, :] < K), other=0.0)
        right = tl.load(b_tile, mask=(k + depth[:, None] < K) & (cols[None, :] < N), other=0.0)
        acc = tl.dot(left, right, acc)
        a_tile += BK * a_k
        b_tile += BK * b_k
    tl.store(c + rows[:, None] * c_m + cols[None, :] * c_n, acc, mask=(rows[:, None] < M) & (cols[None, :] < N))


@triton.jit
def wrapped(a, b, c, M, N, K, a_m, a_k, b_k, b_n, c_m, c_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """The operands' rows and columns wrap round, so the loads have masks only along K."""
    tile_m, tile_n = place_in_bands(tl.program_id(0), M, N, BM, BN)
    a_rows = (tile_m * BM + tl.arange(0, BM)) % M
    b_cols = (tile_n * BN + tl.arange(0, BN)) % N
    depth = tl.arange(0, BK)
    a_tile = a + (a_rows[:, None] * a_m + depth[None, :] * a_k)
    b_tile = b + (depth[:, None] * b_k + b_cols[None, :] * b_n)
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(K, BK)):
        left = tl.load(a_tile, mask=depth[None, :] < K - step * BK, other=0.0)
        right = tl.load(b_tile, mask=depth[:, None] < K - step * BK, other=0.0)
        acc += tl.dot(left, right)
        a_tile += BK * a_k
        b_tile += BK * b_k
    rows = tile_m * BM + tl.arange(0, BM)
    cols = tile_n * BN + tl.arange(0, BN)
    tl.store(c + c_m * rows[:, None] + c_n * cols[None, :], acc, mask=(rows[:, None] < M) & (cols[None, :] < N))


@triton.jit
def indexed(a, b, c, M, N, K, a_m, a_k, b_k, b_n, c_m, c_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """A grid of two axes, offsets in int64 that each iteration computes anew, and a transposed operand."""
    rows = tl.program_id(0).to(tl.int64) * BM + tl.arange(0, BM)
    cols = (tl.program_id(1) * BN + tl.arange(0, BN)).to(tl.int64)
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        depth = k + tl.arange(0, BK)
        left = tl.load(a + rows[:, None] * a_m + depth * a_k, mask=(rows < M)[:, None] & (depth < K), other=0.0)
        right = tl.load(b + cols[:, None] * b_n + depth * b_k, mask=(cols < N)[:, None] & (depth < K), other=0.0)
        acc += tl.dot(left, tl.trans(right))
    tl.store(c + rows[:, None] * c_m + cols * c_n, acc, mask=(rows < M)[:, None] & (cols < N))


@triton.jit
def persistent(a, b, c, M, N, K, a_m, a_k, b_k, b_n, c_m, c_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Each block takes many tiles, and rows that lie outside read the first one."""
    for tile in range(tl.program_id(0), tl.cdiv(M, BM) * tl.cdiv(N, BN), tl.num_programs(0)):
        tile_m, tile_n = place_in_bands(tile, M, N, BM, BN)
        rows = tile_m * BM + tl.arange(0, BM)
        cols = tile_n * BN + tl.arange(0, BN)
        a_rows = tl.max_contiguous(tl.multiple_of(tl.where(rows < M, rows, 0), BM), BM)
        b_cols = tl.max_contiguous(tl.multiple_of(tl.where(cols < N, cols, 0), BN), BN)
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, BK):
            depth = k + tl.arange(0, BK)
            left = tl.load(a + a_rows[:, None] * a_m + depth[None, :] * a_k, mask=depth[None, :] < K, other=0.0)
            right = tl.load(b + depth[:, None] * b_k + b_cols[None, :] * b_n, mask=depth[:, None] < K, other=0.0)
            acc = tl.dot(left, right, acc)
        tl.store(c + rows[:, None] * c_m + cols[None, :] * c_n, acc, mask=(rows[:, None] < M) & (cols[None, :] < N))


@triton.jit
def blocked(a, b, c, M, N, K, a_m, a_k, b_k, b_n, c_m, c_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Block pointers."""
    tile_m, tile_n = place_in_bands(tl.program_id(0), M, N, BM, BN)
    a_block = tl.make_block_ptr(a, (M, K), (a_m, a_k), (tile_m * BM, 0), (BM, BK), (1, 0))
    b_block = tl.make_block_ptr(b, (K, N), (b_k, b_n), (0, tile_n * BN), (BK, BN), (1, 0))
    acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, K, BK):
        left = tl.load(a_block, boundary_check=(0, 1), padding_option="zero")
        right = tl.load(b_block, boundary_check=(0, 1), padding_option="zero")
        acc = tl.dot(left, right, acc)
        a_block = tl.advance(a_block, (0, BK))
        b_block = tl.advance(b_block, (BK, 0))
    c_block = tl.make_block_ptr(c, (M, N), (c_m, c_n), (tile_m * BM, tile_n * BN), (BM, BN), (1, 0))
    tl.store(c_block, acc.to(c.dtype.element_ty), boundary_check=(0, 1))


@triton.jit
def described(a, b, c, M, N, K, a_m, a_k, b_k, b_n, c_m, c_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Tensor descriptors, which need contiguous rows."""
    tile_m, tile_n = place_in_bands(tl.program_id(0), M, N, BM, BN)
    a_tiles = tl.make_tensor_descriptor(a, [M, K], [a_m, 1], [BM, BK])
    b_tiles = tl.make_tensor_descriptor(b, [K, N], [b_k, 1], [BK, BN])
    c_tiles = tl.make_tensor_descriptor(c, [M, N], [c_m, 1], [BM, BN])
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        acc = tl.dot(a_tiles.load([tile_m * BM, k]), b_tiles.load([k, tile_n * BN]), acc)
    c_tiles.store([tile_m * BM, tile_n * BN], acc.to(c.dtype.element_ty))


@triton.jit
def softmax_step(scores, values, top, total, acc):
    new_top = tl.maximum(top, tl.max(scores, 1))
    weights = tl.exp2(scores - new_top[:, None])
    fade = tl.exp2(top - new_top)
    total = total * fade + tl.sum(weights, 1)
    acc = tl.dot(weights.to(values.dtype), values, acc * fade[:, None])
    return new_top, total, acc


@triton.jit
def attention(
    q, k, v, out, lse, scale, S, head, row, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, CAUSAL: tl.constexpr
):
    """One loop, whose pointers advance and whose scores are always masked. The keys are loaded transposed."""
    first = tl.program_id(1).to(tl.int64) * head
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols, dims = tl.arange(0, BN), tl.arange(0, D)
    query = tl.load(q + first + rows[:, None] * row + dims[None, :], mask=rows[:, None] < S, other=0.0)
    k_tile = k + first + dims[:, None] + cols[None, :] * row
    v_tile = v + first + cols[:, None] * row + dims[None, :]
    top, total = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    end = tl.minimum(S, (tl.program_id(0) + 1) * BM) if CAUSAL else S
    for start in range(0, end, BN):
        keys = tl.load(k_tile, mask=start + cols[None, :] < S, other=0.0)
        scores = tl.dot(query, keys) * (scale * LOG2_E)
        is_seen = start + cols[None, :] <= rows[:, None] if CAUSAL else start + cols[None, :] < S
        values = tl.load(v_tile, mask=start + cols[:, None] < S, other=0.0)
        top, total, acc = softmax_step(tl.where(is_seen, scores, float("-inf")), values, top, total, acc)
        k_tile += BN * row
        v_tile += BN * row
    tl.store(out + first + rows[:, None] * row + dims[None, :], acc / total[:, None], mask=rows[:, None] < S)
    tl.store(lse + tl.program_id(1) * S + rows, top + tl.log2(total), mask=rows < S)


@triton.jit
def attend_to_range(
    query, k, v, state, rows, low, high, scale, S, row, BN: tl.constexpr, MASK: tl.constexpr, CAUSAL: tl.constexpr
):
    top, total, acc = state
    dims = tl.arange(0, query.shape[1])
    for start in range(low, high, BN):
        cols = tl.multiple_of(start, BN) + tl.arange(0, BN)
        at = cols[:, None] * row + dims[None, :]
        keys = tl.load(k + at, mask=cols[:, None] < S, other=0.0) if MASK else tl.load(k + at)
        scores = tl.dot(query, tl.trans(keys)) * scale
        if MASK:
            is_seen = cols[None, :] <= rows[:, None] if CAUSAL else cols[None, :] < S
            scores = tl.where(is_seen, scores, float("-inf"))
        values = tl.load(v + at, mask=cols[:, None] < S, other=0.0) if MASK else tl.load(v + at)
        top, total, acc = softmax_step(scores, values, top, total, acc)
    return top, total, acc


@triton.jit
def attention_in_two_loops(
    q, k, v, out, lse, scale, S, head, row, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, CAUSAL: tl.constexpr
):
    """Only the second loop has masks."""
    first = tl.program_id(1).to(tl.int64) * head
    rows, dims = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    at = first + rows[:, None] * row + dims[None, :]
    query = tl.load(q + at, mask=rows[:, None] < S, other=0.0)
    top, total = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    k, v, scale = k + first, v + first, scale * LOG2_E
    middle = (tl.program_id(0) * BM if CAUSAL else S) // BN * BN
    end = tl.minimum(S, (tl.program_id(0) + 1) * BM) if CAUSAL else S
    state = attend_to_range(query, k, v, (top, total, acc), rows, 0, middle, scale, S, row, BN, False, CAUSAL)
    top, total, acc = attend_to_range(query, k, v, state, rows, middle, end, scale, S, row, BN, True, CAUSAL)
    tl.store(out + at, acc / total[:, None], mask=rows[:, None] < S)
    tl.store(lse + tl.program_id(1) * S + rows, top + tl.log2(total), mask=rows < S)


@triton.jit
def attention_backward(
    q,
    k,
    v,
    d_out,
    lse,
    delta,
    dq,
    dk,
    dv,
    scale,
    S,
    head,
    row,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    CAUSAL: tl.constexpr,
    ADDS_DQ: tl.constexpr,
):
    """A block takes some keys, and may add its part of the queries' gradient by atomics."""
    first, first_row = tl.program_id(1).to(tl.int64) * head, tl.program_id(1) * S
    cols, dims = tl.program_id(0) * BN + tl.arange(0, BN), tl.arange(0, D)
    own = first + cols[:, None] * row + dims[None, :]
    keys = tl.load(k + own, mask=cols[:, None] < S, other=0.0)
    values = tl.load(v + own, mask=cols[:, None] < S, other=0.0)
    d_keys, d_values = tl.zeros((BN, D), tl.float32), tl.zeros((BN, D), tl.float32)
    for start in range(tl.program_id(0) * BN // BM * BM if CAUSAL else 0, S, BM):
        rows = start + tl.arange(0, BM)
        at = first + rows[:, None] * row + dims[None, :]
        query = tl.load(q + at, mask=rows[:, None] < S, other=0.0)
        logs = tl.load(lse + first_row + rows, mask=rows < S, other=0.0)
        weights = tl.exp2(tl.dot(keys, tl.trans(query)) * (scale * LOG2_E) - logs[None, :])
        if CAUSAL:
            weights = tl.where(cols[:, None] <= rows[None, :], weights, 0.0)
        d_rows = tl.load(d_out + at, mask=rows[:, None] < S, other=0.0)
        d_values += tl.dot(weights.to(query.dtype), d_rows)
        deltas = tl.load(delta + first_row + rows, mask=rows < S, other=0.0)
        d_scores = (weights * (tl.dot(values, tl.trans(d_rows)) - deltas[None, :])).to(query.dtype)
        d_keys += tl.dot(d_scores, query)
        if ADDS_DQ:
            tl.atomic_add(dq + at, tl.dot(tl.trans(d_scores), keys) * scale, mask=rows[:, None] < S, sem="relaxed")
    tl.store(dk + own, d_keys * scale, mask=cols[:, None] < S)
    tl.store(dv + own, d_values, mask=cols[:, None] < S)


@triton.jit
def split(a, b, c, M, N, K, a_m, a_k, b_k, b_n, c_m, c_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """The blocks along y take turns along K, and add their parts to the result."""
    tile_m, tile_n = place_in_bands(tl.program_id(0), M, N, BM, BN)
    rows, cols = tile_m * BM + tl.arange(0, BM), tile_n * BN + tl.arange(0, BN)
    depth, step = tl.program_id(1) * BK + tl.arange(0, BK), tl.num_programs(1) * BK
    acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(tl.cdiv(K, step)):
        left = tl.load(a + rows[:, None] * a_m + depth * a_k, mask=(rows < M)[:, None] & (depth < K), other=0.0)
        right = tl.load(b + depth[:, None] * b_k + cols * b_n, mask=(depth < K)[:, None] & (cols < N), other=0.0)
        acc += tl.dot(left, right)
        depth += step
    tl.atomic_add(c + rows[:, None] * c_m + cols * c_n, acc, mask=(rows < M)[:, None] & (cols < N), sem="relaxed")


@triton.jit
def routed(x, weights, out, tokens, experts, used, T, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """A mixture of experts: each tile of rows has its tokens in a table, and one expert's weights."""
    tile_m, tile_n = place_in_bands(tl.program_id(0), tl.load(used), N, BM, BN)
    if tile_m * BM >= tl.load(used):
        return
    token = tl.load(tokens + tile_m * BM + tl.arange(0, BM)).to(tl.int64)
    cols, depth = tile_n * BN + tl.arange(0, BN), tl.arange(0, BK)
    x_tile = x + (token[:, None] * K + depth[None, :])
    w_tile = weights + tl.load(experts + tile_m).to(tl.int64) * N * K + (depth[:, None] + (cols % N)[None, :] * K)
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        left = tl.load(x_tile, mask=(token < T)[:, None] & (depth[None, :] < K - k), other=0.0)
        acc += tl.dot(left, tl.load(w_tile, mask=depth[:, None] < K - k, other=0.0))
        x_tile += BK
        w_tile += BK
    tl.store(out + token[:, None] * N + cols[None, :], acc, mask=(token < T)[:, None] & (cols < N)[None, :])


@triton.jit
def block_scaled(a, b, c, a_scales, b_scales, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Each row of the left operand, and each tile of the right one, has a scale for each step along K."""
    tile_m, tile_n = place_in_bands(tl.program_id(0), M, N, BM, BN)
    rows, cols, depth = tile_m * BM + tl.arange(0, BM), tile_n * BN + tl.arange(0, BN), tl.arange(0, BK)
    a_tile, b_tile = a + (rows % M)[:, None] * K + depth[None, :], b + (cols % N)[None, :] * K + depth[:, None]
    steps, acc = tl.cdiv(K, BK), tl.zeros((BM, BN), tl.float32)
    for step in range(steps):
        left = tl.load(a_tile, mask=depth[None, :] < K - step * BK, other=0.0)
        right = tl.load(b_tile, mask=depth[:, None] < K - step * BK, other=0.0)
        of_rows = tl.load(a_scales + rows % M * steps + step)
        of_cols = tl.load(b_scales + cols % N // BN * steps + step)
        acc += tl.dot(left, right) * of_rows[:, None] * of_cols[None, :]
        a_tile += BK
        b_tile += BK
    tl.store(c + rows[:, None] * N + cols[None, :], acc, mask=(rows[:, None] < M) & (cols[None, :] < N))


@triton.jit
def quantised(a, words, c, scales, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Eight weights of 4 bits share a word, and 128 along K a scale."""
    tile_m, tile_n = place_in_bands(tl.program_id(0), M, N, BM, BN)
    rows, cols, depth = tile_m * BM + tl.arange(0, BM), tile_n * BN + tl.arange(0, BN), tl.arange(0, BK)
    a_tile, w_tile = a + rows[:, None] * K + depth[None, :], words + depth[:, None] // 8 * N + cols[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        left = tl.load(a_tile, mask=rows[:, None] < M, other=0.0)
        nibbles = (tl.load(w_tile) >> (depth[:, None] % 8 * 4)) & 15
        acc += tl.dot(left, (nibbles - 8).to(left.dtype) * tl.load(scales + k // 128 * N + cols)[None, :])
        a_tile += BK
        w_tile += BK // 8 * N
    tl.store(c + rows[:, None] * N + cols[None, :], acc, mask=rows[:, None] < M)


@triton.jit
def linear_attention(q, k, v, out, T, H, D: tl.constexpr, BT: tl.constexpr, BV: tl.constexpr):
    """A block walks along a sequence in chunks, with a part of one head's state. The layout is [batch, T, H, D]."""
    first = (tl.program_id(1) // H * T * H + tl.program_id(1) % H) * D
    part, at = tl.program_id(0) * BV, tl.arange(0, BT)
    state = tl.zeros((D, BV), tl.float32)
    for chunk in range(tl.cdiv(T, BT)):
        q_block = tl.make_block_ptr(q + first, (T, D), (H * D, 1), (chunk * BT, 0), (BT, D), (1, 0))
        k_block = tl.make_block_ptr(k + first, (D, T), (1, H * D), (0, chunk * BT), (D, BT), (0, 1))
        v_block = tl.make_block_ptr(v + first, (T, D), (H * D, 1), (chunk * BT, part), (BT, BV), (1, 0))
        o_block = tl.make_block_ptr(out + first, (T, D), (H * D, 1), (chunk * BT, part), (BT, BV), (1, 0))
        query, keys = tl.load(q_block, boundary_check=(0, 1)), tl.load(k_block, boundary_check=(0, 1))
        values = tl.load(v_block, boundary_check=(0, 1))
        scores = tl.where(at[:, None] >= at[None, :], tl.dot(query, keys), 0).to(values.dtype)
        result = tl.dot(query, state.to(query.dtype)) + tl.dot(scores, values)
        state += tl.dot(keys, values)
        tl.store(o_block, result.to(values.dtype), boundary_check=(0, 1))


@triton.jit
def paged(q, k, v, out, table, lengths, scale, pages, H, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """Decoding: `BM` queries share a head of the cache, whose pages hold 16 tokens as [token, H, D]."""
    sequence, head = tl.program_id(0), tl.program_id(1)
    dims, length = tl.arange(0, D), tl.load(lengths + sequence)
    own = ((sequence * H + head) * BM + tl.arange(0, BM)[:, None]) * D + dims[None, :]
    query, acc = tl.load(q + own), tl.zeros((BM, D), tl.float32)
    top, total = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    for start in range(0, length, BN):
        cols = start + tl.arange(0, BN)
        page = tl.load(table + sequence * pages + cols // 16, mask=cols < length, other=0).to(tl.int64)
        at = ((page * 16 + cols % 16) * H + head) * D
        keys = tl.load(k + at[None, :] + dims[:, None], mask=cols[None, :] < length, other=0.0)
        values = tl.load(v + at[:, None] + dims[None, :], mask=cols[:, None] < length, other=0.0)
        scores = tl.where(cols[None, :] < length, tl.dot(query, keys) * (scale * LOG2_E), float("-inf"))
        top, total, acc = softmax_step(scores, values, top, total, acc)
    tl.store(out + own, acc / total[:, None])


@triton.jit
def within_chunks(q, k, v, out, T, H, D: tl.constexpr, BT: tl.constexpr, BV: tl.constexpr):
    """The same with no state, so that each chunk is a block's whole work."""
    first = (tl.program_id(1) // H * T * H + tl.program_id(1) % H) * D
    rows, scores = tl.program_id(0) * BT + tl.arange(0, BT)[:, None], tl.zeros((BT, BT), tl.float32)
    for part in range(0, D, BV):
        at = first + rows * H * D + part + tl.arange(0, BV)
        scores += tl.dot(tl.load(q + at, mask=rows < T, other=0.0), tl.load(k + at, mask=rows < T, other=0.0).T)
    at = first + rows * H * D + tl.arange(0, D)
    values = tl.load(v + at, mask=rows < T, other=0.0)
    tl.store(out + at, tl.dot(tl.where(rows >= rows.T, scores, 0).to(values.dtype), values), mask=rows < T)

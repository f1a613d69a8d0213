// Host twin: conversion from float to the bits of a bfloat16.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE unsigned short cvt_bf16(float x) { return host::encode(host::Type::bf16, x); }
KT_DEVICE unsigned cvt_bf16x2(float first, float second) { return cvt_bf16(first) | unsigned(cvt_bf16(second)) << 16; }

}  // namespace kt

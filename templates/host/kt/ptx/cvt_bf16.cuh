// Host twin: conversion from float to the bits of a bfloat16.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE unsigned short cvt_bf16(float x) { return host::encode(host::Type::bf16, x); }

}  // namespace kt

// Host twin: conversion from float to the bits of a tfloat32.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE unsigned cvt_tf32(float x) {
  const unsigned word = bit_cast<unsigned>(x);
  return (x != x ? 0x7FFFFFFF : word + 0xFFF + (word >> 13 & 1)) & 0xFFFFE000;
}

}  // namespace kt

# cmake -S . -B build -Dkt_DIR="$(kt export --cmake-dir)" && cmake --build build && build/layer
# The build needs kt and Triton. The program needs neither, and no Python.
cmake_minimum_required(VERSION 3.20)

# sm_90a has Hopper's matrix instructions. The code for sm_80 serves every other GPU from Ampere on.
set(CMAKE_CUDA_ARCHITECTURES "80;90a-real" CACHE STRING "The GPUs to compile for")
project(layer LANGUAGES CXX CUDA)

find_package(CUDAToolkit REQUIRED)
find_package(kt REQUIRED)

add_executable(layer main.cpp)
target_link_libraries(layer PRIVATE CUDA::cudart_static)
target_compile_options(layer PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")

# Constants are compiled in. The other arguments are examples: they give the types, and say what to make fast.
kt_add_kernel(layer kernels.py:rms_norm
  ARGS "x_ptr,weight_ptr,out_ptr=float16[256]" width=256 eps=1e-6 BLOCK=256)
kt_add_kernel(layer kernels.py:linear_relu
  ARGS "a_ptr,b_ptr=float16[256]" "c_ptr=float32[256]" M=300 "N,K=256" "BLOCK_M,BLOCK_N=64" BLOCK_K=32 num_warps=4)

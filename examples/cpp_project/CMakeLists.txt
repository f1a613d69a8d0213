# cmake -S . -B build -Dkt_DIR="$(kt export --cmake-dir)" && cmake --build build && build/scorer
cmake_minimum_required(VERSION 3.20)

# sm_90a has Hopper's matrix instructions. The code for sm_80 serves every other GPU from Ampere on.
set(CMAKE_CUDA_ARCHITECTURES "80;90a-real" CACHE STRING "The GPUs to compile for")
project(scorer LANGUAGES CXX CUDA)

find_package(CUDAToolkit REQUIRED)
find_package(kt REQUIRED)

add_executable(scorer src/main.cpp src/embed.cu)
target_include_directories(scorer PRIVATE include)
target_link_libraries(scorer PRIVATE CUDA::cudart_static)
target_compile_options(scorer PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")

kt_add_kernel(scorer kernels.py:matmul NAMESPACE scorer::kernels)
kt_add_kernel(scorer kernels.py:score NAMESPACE scorer::kernels)

add_native_module(features extractor.cc filterbank.cc kernel_portable.cc vad.cc)

# Fused multiply-adds would round differently from one instruction set to the next.
if(NOT MSVC)
  target_compile_options(features_core PRIVATE -ffp-contract=off -fno-math-errno)
endif()

# Asks the compiler, because CMAKE_SYSTEM_PROCESSOR misleads in cross and universal builds.
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("
  #if !defined(__x86_64__) && !defined(_M_X64) || defined(_M_ARM64EC)
  #error
  #endif
  int main() {}" TARGET_IS_X86_64)

if(TARGET_IS_X86_64)
  target_sources(features_core PRIVATE kernel_avx2.cc)
  target_compile_definitions(features_core PRIVATE WITH_AVX2)
  if(MSVC)
    set_source_files_properties(kernel_avx2.cc PROPERTIES COMPILE_OPTIONS /arch:AVX2)
  else()
    set_source_files_properties(kernel_avx2.cc PROPERTIES COMPILE_OPTIONS -mavx2)
  endif()
endif()

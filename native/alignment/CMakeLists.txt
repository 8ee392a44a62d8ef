add_native_module(alignment forward_backward.cc search.cc viterbi.cc)

# Else GCC will not vectorise a loop that chooses between two floats.
if(NOT MSVC)
  set_source_files_properties(forward_backward.cc PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
endif()

add_native_module(alignment search.cc viterbi.cc)

add_native_module(decoder batch.cc beam_search.cc character_lm.cc frames.cc hot_phrases.cc lexicon.cc
                  prefix_scorer.cc text_model.cc text_scorer.cc trail.cc word_lm.cc)
target_link_libraries(decoder_core PUBLIC ngram_core)

add_native_module(decoder batch.cc beam_search.cc frames.cc hot_phrases.cc lexicon.cc speller.cc
                  text_model.cc text_scorer.cc trail.cc)
target_link_libraries(decoder_core PUBLIC ngram_core)

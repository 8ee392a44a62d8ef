// Writes KenLM's trie binary.
#pragma once

#include <cstdint>
#include <vector>

#include "ngram/table.h"

namespace ngram {

// Without a word list. `quantise_bits` is 0 or from 2 to 25; `pointer_bits` is from 0 to 255.
// Zero turns either kind of compression off.
void WriteTrie(const Table& table, int quantise_bits, int pointer_bits, const Sink& sink);
std::vector<uint8_t> WriteTrie(const Table& table, int quantise_bits, int pointer_bits);

}  // namespace ngram

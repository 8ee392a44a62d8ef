// Voice activity detection (VAD), band by band, with no model.
//
// Each band has its own noise floor, so a tone or a hum hides nothing at other frequencies. Only
// sound that is steady in every band counts as having no speech, however loud it is. Loudness says
// where the pauses are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "features/extractor.h"

namespace deepspeech::features::vad {

// In frames, of which a second has 50.
inline constexpr std::size_t kFloorFrames = 250;    // what lasts so long with no dip is background
inline constexpr std::size_t kShortestSteady = 40;  // less may be one tightly cut word

using Values = std::vector<float>;
using Mask = std::vector<std::uint8_t>;

// Of each frame.
struct Activity {
  Mask active;      // not steady in some band. The network must hear it.
  Mask speech;      // the rest is a pause, which may be cut in
  Values loudness;  // power over the floor
};

// [frames, bands]. A frame averages two spectra, or close tones would beat in it. `edges` rise, lie
// within the extractor's bins, and are one more than the bands' `scales`.
Values band_powers(const Extractor& extractor, const float* samples, std::size_t sample_count,
                   const std::vector<std::size_t>& edges, const Values& scales);

// `powers` has at least two bands. Live, all frames are judged by the background of the last ones.
Activity detect(const float* powers, std::size_t frames, std::size_t bands, bool is_live,
                std::size_t floor_frames);

}  // namespace deepspeech::features::vad

// The forms of a sample, as in codes.py. Products are rounded alone, never fused with a sum.
#pragma once

#include "warp.cuh"

INLINE u32 toWord(double sample) { return __double2hiint(sample) & ~kSpoiled; }
INLINE double fromWord(u32 word) { return __hiloint2double(word & ~kSpoiled, 0); }
INLINE u32 magnitude(u32 word) { return word >> 16 & 0x7FFF; }
INLINE double gainOf(u32 unit) { return kUnitLoad / fromWord(unit << 16); }

INLINE u32 toCode(double sample, double gain) {
  const double load = fmin(__dmul_rn(fabs(sample), gain), double(kMostLoad));
  const int steps = int(sqrt(load + kKnee * kKnee) - (kKnee - 0.5));
  return sample < 0 ? kFlat - steps : kFlat + steps;
}

INLINE double fromCode(int code, double gain) {
  const int steps = code - kFlat;
  return steps * (abs(steps) + 2 * kKnee) / gain;
}

// Compares up to 32 new stretches with a whole ring. A lane holds one of its blocks in registers,
// and the stretches pass through all the lanes in turn.
#pragma once

#include "codes.cuh"
#include "records.cuh"

// A key is a distance above the age of a stretch, so the smallest is the latest of the nearest.
constexpr u32 kAges = 2048;
constexpr u32 kNoMatch = 1 << 30;

// `sum` plus the absolute differences of four pairs of bytes, in one instruction.
INLINE u32 addDifferences(u32 first, u32 second, u32 sum) {
  asm("vabsdiff4.u32.u32.u32.add %0, %1, %2, %0;" : "+r"(sum) : "r"(first), "r"(second));
  return sum;
}

INLINE u32 wordAt(const u32* words, u32 byte) {
  return byte % 4 ? __funnelshift_r(words[byte / 4], words[byte / 4 + 1], 8 * (byte % 4))
                  : words[byte / 4];
}

// The 32 stretches that end in a slot.
struct Candidates {
  u32 words[kBlock + kLength - 4];  // The four codes that begin at each place.
  u32 keys[kBlock];                 // With no distance yet.

  template <int kLevel>
  INLINE Candidates(Level<kLevel> level, u32 slot, u32 age) {
    u32 codes[(kLength + kBlock) / 4];
    const auto* pairs = reinterpret_cast<const uint2*>(level.codes() + slot * kBlock);
#pragma unroll
    for (u32 pair = 0; pair < (kLength + kBlock) / 8; ++pair) {
      const uint2 both = pairs[pair];
      codes[2 * pair] = both.x, codes[2 * pair + 1] = both.y;
    }
#pragma unroll
    for (u32 place = 0; place < kBlock + kLength - 4; ++place) {
      words[place] = wordAt(codes, place + 1);
    }
    const u32 whole = level.whole()[slot];
#pragma unroll
    for (u32 end = 0; end < kBlock; ++end) {
      keys[end] = (whole >> end & 1 ? age * kBlock : kNoMatch) + (kBlock - 1 - end);
      asm volatile("" : "+r"(keys[end]));  // Or it is worked out again for each stretch.
    }
  }

  INLINE u32 smallestKey(uint4 stretch) const {
    u32 best = ~0u;
#pragma unroll
    for (u32 end = 0; end < kBlock; ++end) {
      u32 distance = addDifferences(stretch.x, words[end], 0);
      distance = addDifferences(stretch.y, words[end + 4], distance);
      distance = addDifferences(stretch.z, words[end + 8], distance);
      distance = addDifferences(stretch.w, words[end + 12], distance);
      best = min(best, distance * kAges + keys[end]);
    }
    return best;
  }
};

// Lane i gets the match for the stretch that ends i samples after `space.stage[last]`.
template <int kLevel>
INLINE Match findNearest(Level<kLevel> level, Space& space, int last, u32 count, bool isWanted,
                         u32 points) {
  constexpr u32 kSlots = level.kSlots;
  static_assert(kSlots * kBlock <= kAges);
  const u32 unit = level.unit(), newest = level.newest();
  if (!vote(isWanted && unit)) return {};

  const double gain = gainOf(unit);
#pragma unroll 1
  for (int at = lane(); at < count + kLength - 1; at += 32) {
    const double sample = fromWord(space.stage[max(last + at - (kLength - 1), 0)]);
    reinterpret_cast<u8*>(space.codes)[at] = toCode(sample, gain);
  }
  __syncwarp();
  const auto own = [&](u32 byte) { return wordAt(space.codes, lane() + byte); };
  const uint4 stretch = {own(0), own(4), own(8), own(12)};
  space.stretches[lane()] = stretch;
  __syncwarp();

  u32 best = kNoMatch;
#pragma unroll 1
  for (u32 age = lane(); age < kSlots; age += 32) {
    const Candidates candidates(level, (newest - age) % kSlots, age);
#pragma unroll 1
    for (u32 each = 0; each < count; ++each) {
      const u32 key = warpMin(candidates.smallestKey(space.stretches[each]));
      if (lane() == each) best = min(best, key);
    }
  }
  __syncwarp();
  if (!isWanted || best == kNoMatch) return {};

  const u32 slot = (newest - best % kAges / kBlock) % kSlots, end = ~best % kBlock;
  constexpr u32 kFlats = kFlat * 0x01010101u;
  u32 size = addDifferences(stretch.x, kFlats, addDifferences(stretch.y, kFlats, 0));
  size = addDifferences(stretch.z, kFlats, addDifferences(stretch.w, kFlats, size));
  return {points - level.stamp()[slot] - end * level.kScale, best / kAges, size, unit};
}

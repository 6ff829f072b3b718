// Moves a block from a level's stage into its ring, as ring.py does, with a lane to a sample.
#pragma once

#include "codes.cuh"
#include "records.cuh"

// The lanes since the last of `breaks`, up to this one. `before` were counted ahead of lane 0.
INLINE u32 runLength(u32 breaks, u32 before) {
  const u32 own = breaks & (~0u >> (31 - lane()));
  return own ? lane() - highestBit(own) : before + lane() + 1;
}

template <u32 kEach>
struct Peaks {
  u32 own[kEach];

  INLINE u32 countFrom(u32 lowest) const {
    u32 count = 0;
    for (const u32 peak : own) count += countLanes(peak >= lowest);
    return count;
  }
  // The magnitude that has `rank` others above it.
  INLINE u32 ranked(u32 rank) const {
    u32 found = 0;
#pragma unroll 1
    for (u32 bit = 1 << 14; bit; bit /= 2) {
      if (countFrom(found | bit) > rank) found |= bit;
    }
    return found;
  }
};

// Returns the unit that now holds.
template <int kLevel>
INLINE u32 adaptUnit(Level<kLevel> level) {
  Peaks<level.kSlots / 32> peaks;
  for (u32 each = 0; each < level.kSlots / 32; ++each) {
    peaks.own[each] = level.peak()[32 * each + lane()];
  }
  const u32 old = level.unit(), lively = peaks.countFrom(kLeastMagnitude);
  if (!lively) return old;
  const u32 wild = peaks.countFrom(peaks.ranked(lively / 2) + kWild), tame = lively - wild;
  const u32 unit = min(peaks.ranked(wild + max(tame / kTallShare, u32(tame > 2))), kMostMagnitude);
  if (abs(int(unit - old)) <= kSlack) return old;
  __syncwarp();
  if (lane() == 0) level.storedUnit() = unit;
  if (old) {
    const double oldGain = gainOf(old), gain = gainOf(unit);
#pragma unroll 1
    for (u32 at = lane(); at < kLength + level.kSlots * kBlock; at += 32) {
      level.codes()[at] = toCode(fromCode(level.codes()[at], oldGain), gain);
    }
  }
  __syncwarp();
  return unit;
}

template <int kLevel>
INLINE void storeBlock(Level<kLevel> level, const u32* words, u32 points) {
  constexpr u32 kSlots = level.kSlots;
  const u32 word = words[lane()];
  const u32 healthy = min(runLength(vote(word & kSpoiled), level.healthy()), kSpan);
  const bool isUsable = healthy >= kTaps;
  const u32 ends = vote(healthy >= kSpan), peak = warpMax(isUsable ? magnitude(word) : 0);
  u32 slot = level.newest() % kSlots;
  if (ends || level.whole()[slot]) slot = (slot + 1) % kSlots;
  __syncwarp();
  if (lane() == 31) {
    level.healthy() = healthy;
    level.newest() = slot;
    level.whole()[slot] = ends;
    level.whole()[(slot + 1) % kSlots] &= ~0u << (kLength - 1);
    level.peak()[slot] = ends ? min(peak, kMostMagnitude) : 0;
    level.stamp()[slot] = points - (level.kStage - 1) * level.kScale;
  }
  __syncwarp();
  const u32 unit = adaptUnit(level);
  u8* codes = level.codes();
  if (slot == 0 && lane() < kLength) codes[lane()] = codes[kSlots * kBlock + lane()];
  codes[kLength + slot * kBlock + lane()] =
      unit && isUsable ? toCode(fromWord(word), gainOf(unit)) : kFlat;
  __syncwarp();
}

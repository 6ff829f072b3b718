// The records of memory.py, and what a warp keeps in shared memory.
#pragma once

#include "warp.cuh"

static_assert(kBlock == 32 && kLength == 16, "a lane to a sample, and a stretch in four words");

// A level's part of a RECALL record.
template <int kLevel>
struct Level {
  __host__ __device__ static constexpr u32 pick(u32 fine, u32 middle, u32 coarse) {
    return kLevel == 0 ? fine : kLevel == 1 ? middle : coarse;
  }
  static constexpr u32 kScale = pick(kScale0, kScale1, kScale2);
  static constexpr u32 kDelay = pick(kDelay0, kDelay1, kDelay2);
  static constexpr u32 kSlots = pick(kSlots0, kSlots1, kSlots2);
  static constexpr u32 kFirstSlot = pick(kFirstSlot0, kFirstSlot1, kFirstSlot2);
  static constexpr u32 kFirstWord = pick(kFirstWord0, kFirstWord1, kFirstWord2);
  static constexpr u32 kFirstCode = pick(kFirstCode0, kFirstCode1, kFirstCode2);
  static constexpr u32 kStage = kDelay + kBlock;
  static_assert(kSlots % 32 == 0 && kDelay <= kLag);

  u8* record;

  template <class Item>
  INLINE Item* at(u32 offset) const {
    return reinterpret_cast<Item*>(record + offset);
  }
  INLINE u64& points() const { return at<u64>(kAtPoints)[kLevel]; }
  INLINE u16& joined() const { return at<u16>(kAtJoined)[kLevel]; }
  INLINE u16& healthy() const { return at<u16>(kAtHealthy)[kLevel]; }
  INLINE u16& newest() const { return at<u16>(kAtNewest)[kLevel]; }
  INLINE u16& storedUnit() const { return at<u16>(kAtUnit)[kLevel]; }
  INLINE double* sums() const { return at<double>(kAtSums) + kLevel * kTaps; }
  INLINE u32* stage() const { return at<u32>(kAtStage) + kFirstWord; }
  INLINE u32* whole() const { return at<u32>(kAtWhole) + kFirstSlot; }
  INLINE u32* stamp() const { return at<u32>(kAtStamp) + kFirstSlot; }
  INLINE u16* peak() const { return at<u16>(kAtPeak) + kFirstSlot; }
  INLINE u8* codes() const { return at<u8>(kAtCodes) + kFirstCode; }
  INLINE u32 unit() const {
    const u32 unit = storedUnit();
    return kLeastMagnitude <= unit && unit <= kMostMagnitude ? unit : 0;
  }
};

// A level's part of a FOUND record.
struct Match {
  u32 ago, distance, size, unit;

  INLINE static Match read(const u8* found, int level) {
    const auto half = [&](u32 at) { return u32(reinterpret_cast<const u16*>(found + at)[level]); };
    return {reinterpret_cast<const u32*>(found + kFoundAgo)[level], half(kFoundDistance),
            half(kFoundSize), half(kFoundUnit)};
  }
  INLINE void write(u8* found, int level) const {
    reinterpret_cast<u32*>(found + kFoundAgo)[level] = ago;
    reinterpret_cast<u16*>(found + kFoundDistance)[level] = distance;
    reinterpret_cast<u16*>(found + kFoundSize)[level] = size;
    reinterpret_cast<u16*>(found + kFoundUnit)[level] = unit;
  }
};

// A warp's shared memory.
struct Space {
  uint4 stretches[kBlock];
  double values[kLag];
  double sums[kTaps + kLag];     // The oldest first.
  u32 stage[2 * kLag + kBlock];  // With room for the new samples, so it is shifted only once.
  u32 codes[(kLength + kBlock) / 4 + 1];
  u16 joined[kLag];
};

// Recall for many streams: a warp takes up to kLag points of one stream at one level.
// It gives the bits of search.py. gpu.py supplies the constants and the records' offsets.
#include "nearest.cuh"
#include "ring.cuh"

// Reads the points, and leaves for each how many have passed since a gap.
template <int kLevel>
INLINE void readPoints(Level<kLevel> level, Space& space, const double* values,
                       const bool* isJoined, u32 count, bool isNew) {
  constexpr u32 kMostJoined = kSpan * level.kScale;
  u32 before = level.joined();
  for (u32 first = 0; first < count; first += 32) {
    const u32 point = first + lane();
    const double value = point < count ? values[point] : 0;
    const bool isSound = fabs(value) <= kLargest;
    const bool isGap = point < count && (!isSound || !isJoined[point] || (isNew && point == 0));
    const u32 joined = min(runLength(vote(isGap), before), kMostJoined);
    space.values[point] = isSound ? value : 0;
    space.joined[point] = joined;
    before = fromLane(joined, 31);
  }
  __syncwarp();
}

// Adds the finished samples to `stage`, and marks an unfinished one if it has a gap.
template <int kLevel>
INLINE void makeSamples(Level<kLevel> level, Space& space, u32* stage, u32 phase, u32 count) {
  constexpr u32 kScale = level.kScale;
  const u32 samples = (phase + count) / kScale;
  double* sums = space.sums + kTaps - 1;
  if (lane() < kTaps) sums[-int(lane())] = level.sums()[lane()];
  __syncwarp();
  for (u32 sample = lane(); sample <= samples; sample += 32) {
    const u32 first = sample ? sample * kScale - phase : 0;
    const u32 end = min((sample + 1) * kScale - phase, count);
    double sum = sample ? 0 : sums[0];
    for (u32 point = first; point < end; ++point) sum += space.values[point];
    sums[sample] = sum;
    if (first < end && space.joined[end - 1] < end - first) stage[sample] |= kSpoiled;
  }
  __syncwarp();
  for (int sample = lane(); sample < samples; sample += 32) {
    const double own = sums[sample];
    const double change = ((own - sums[sample - 1]) + (own - sums[sample - 2])) +
                          ((own - sums[sample - 3]) + (own - sums[sample - 4]));
    const bool isReal = fabs(change) > __dmul_rn(fabs(own), kRounding);
    stage[sample] = toWord(isReal ? change : 0) | (stage[sample] & kSpoiled);
  }
  if (lane() < kTaps) level.sums()[lane()] = sums[int(samples - lane())];
  __syncwarp();
}

template <int kLevel>
INLINE void searchLevel(Level<kLevel> level, Space& space, const double* values,
                        const bool* isJoined, u8* found, u32 count) {
  constexpr u32 kScale = level.kScale, kDelay = level.kDelay, kStage = level.kStage;
  const u64 points = level.points() & kPointsMask, earlier = points / kScale;
  const u32 phase = points % kScale, samples = (phase + count) / kScale;
  const u32 staged = earlier < kDelay ? earlier : kDelay + (earlier - kDelay) % kBlock;
  for (u32 word = lane(); word < kStage + kLag; word += 32) {
    space.stage[word] = word < kStage ? level.stage()[word] : 0;
  }
  u8* standing = level.record + kAtFound;
  if (lane() < min(kScale - 1 - phase, count)) {
    Match::read(standing, kLevel).write(found + lane() * kFoundBytes, kLevel);
  }
  readPoints(level, space, values, isJoined, count, points == 0);
  makeSamples(level, space, space.stage + staged, phase, count);

  // The ring changes once in a block. The samples in between are matched together, a lane to each.
  u32 stored = 0;
  for (u32 done = 0, together; done < samples; done += together) {
    const u32 first = (done + 1) * kScale - phase - 1;  // The point that ends the next sample.
    if (staged + done + 1 - stored == kStage) {
      storeBlock(level, space.stage + stored, u32(points) + first + 1);
      stored += kBlock;
    }
    const int last = staged + done;
    together = min(min(samples - done, kStage - 1 - (last - stored)), kBlock);
    const u32 point = first + lane() * kScale;
    const bool isOwn = lane() < together;
    const bool isWanted =
        isOwn && last + lane() + 1 >= kLength && space.joined[point] >= kSpan * kScale;
    const Match match = findNearest(level, space, last, together, isWanted, points + point + 1);
    if (isOwn) {
      for (u32 at = point; at < min(point + kScale, count); ++at) {
        match.write(found + at * kFoundBytes, kLevel);
      }
      if (done + lane() + 1 == samples) match.write(standing, kLevel);
    }
  }
  for (u32 word = lane(); word < kStage; word += 32) {
    level.stage()[word] = space.stage[stored + word];
  }
  if (lane() == 0) {
    level.points() = points + count;
    level.joined() = space.joined[count - 1];
  }
}

// Stream i has the points from begins[i] up to ends[i].
// Its RECALL record lies records[i] * stride bytes after `memories`.
extern "C" __global__ void __launch_bounds__(32 * kWarps, kBlocksTogether)
    search(u8* memories, u64 stride, u64 streams, const long long* records, const long long* begins,
           const long long* ends, const double* values, const bool* isJoined, u8* found) {
  __shared__ Space spaces[kWarps];
  const u64 stream = u64(blockIdx.x) * kWarps + warpInBlock();
  if (stream >= streams) return;
  const long long start = begins[stream], left = ends[stream] - start;
  if (left <= 0) return;
  const u32 count = left < kLag ? left : kLag;
  Space& space = spaces[warpInBlock()];
  u8* record = memories + records[stream] * stride;
  values += start, isJoined += start, found += start * kFoundBytes;
  // Blocks start in order, so the cheap levels fill the card's last moments.
  if (blockIdx.y == 0) searchLevel(Level<0>{record}, space, values, isJoined, found, count);
  if (blockIdx.y == 1) searchLevel(Level<1>{record}, space, values, isJoined, found, count);
  if (blockIdx.y == 2) searchLevel(Level<2>{record}, space, values, isJoined, found, count);
}

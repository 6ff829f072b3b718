// Moves models in and out of the pool.
#include "model.cuh"

struct Clearing {
  u32 slot, seed;
};

// A block for each model.
extern "C" __global__ void clear_models(Model* models, const Clearing* clearings,
                                        const ModelHead* untrained) {
  const Clearing clearing = clearings[blockIdx.x];
  Model& model = models[clearing.slot];
  for (u32 at = threadIdx.x; at < sizeof(ModelHead) / sizeof(uint4); at += blockDim.x) {
    reinterpret_cast<uint4*>(&model)[at] = reinterpret_cast<const uint4*>(untrained)[at];
  }
  if (threadIdx.x == 0) model.clock[kSeed] = clearing.seed;
}

// The segments in use, by model and column. `ends` is the running total of the columns' counts.
struct Packed {
  const u32* slots;
  const u32* ends;
  u8* cells;
  u32* stamps;
  Source* sources;
  u8* permanences;
};

// A warp for each column of each model, and a lane for each synapse.
template <class Models, class Move>
INLINE void forEachSegment(Models* models, const Packed& packed, Move move) {
  const u64 place = (u64(blockIdx.x) * blockDim.x + threadIdx.x) / 32;
  const u32 column = place % kShardColumns;
  Models& model = models[packed.slots[place / kShardColumns]];
  const u32 count = lane() < kSynapses ? model.segment_counts[column] : 0;
  for (u32 segment = 0; segment < count; ++segment) {
    const u64 row = packed.ends[place] - count + segment;
    move(model.segments[column], segment, row, row * kSynapses + lane());
  }
}

extern "C" __global__ void pack_segments(const Model* models, Packed packed) {
  forEachSegment(models, packed, [&](const Segments& own, u32 segment, u64 row, u64 synapse) {
    const u8 permanence = own.permanences[segment][lane()];
    packed.permanences[synapse] = permanence;
    packed.sources[synapse] = permanence ? own.sources[segment][lane()] : 0;
    if (lane() == 0) {
      packed.cells[row] = own.cells[segment];
      packed.stamps[row] = own.stamps[segment];
    }
  });
}

extern "C" __global__ void unpack_segments(Model* models, Packed packed) {
  forEachSegment(models, packed, [&](Segments& own, u32 segment, u64 row, u64 synapse) {
    const u8 permanence = packed.permanences[synapse];
    own.permanences[segment][lane()] = permanence;
    own.sources[segment][lane()] = permanence ? packed.sources[synapse] : idleSource(lane());
    if (lane() == 0) {
      own.cells[segment] = packed.cells[row];
      own.stamps[segment] = packed.stamps[row];
    }
  });
}

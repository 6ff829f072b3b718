// Copies chosen rows of a table out to packed ones, or back. A block takes a row.
using Word = unsigned long long;

extern "C" __global__ void read_rows(const Word* table, Word stride, const long long* chosen,
                                     Word words, Word* packed) {
  const Word* row = table + chosen[blockIdx.x] * stride;
  for (Word at = threadIdx.x; at < words; at += blockDim.x) {
    packed[blockIdx.x * words + at] = row[at];
  }
}

// With a `packed_stride` of 0, every row gets the same words.
extern "C" __global__ void write_rows(Word* table, Word stride, const long long* chosen, Word words,
                                      const Word* packed, Word packed_stride) {
  Word* row = table + chosen[blockIdx.x] * stride;
  for (Word at = threadIdx.x; at < words; at += blockDim.x) {
    row[at] = packed[blockIdx.x * packed_stride + at];
  }
}

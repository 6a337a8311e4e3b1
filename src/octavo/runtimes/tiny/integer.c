// An 8-bit convolution on channels-last bytes, with exact 32-bit sums. integer.py defines the sizes, in capitals.
// It includes no header, since clang takes longer to read immintrin.h than to compile all of this.

#define VECTOR(type) type __attribute__((vector_size(LANES * sizeof(type)), aligned(1)))
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < count; index++)
#define LOOP(index, count) _Pragma("nounroll") for (long index = 0; index < count; index++)
#define MIN(a, b) ((a) < (b) ? (a) : (b))

typedef VECTOR(int) Words;
typedef VECTOR(float) Floats;
typedef VECTOR(STAGED) Staged;
typedef VECTOR(RESULT) Results;
typedef int Word __attribute__((aligned(1), may_alias));

// Adds to each lane the dot product of a word of x and a word of w: four bytes each, or two shorts on AVX2.
#if defined(AVX512_VNNI)
#define DOT(sums, x, w) __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(w))
#elif defined(AVX_VNNI)
#define DOT(sums, x, w) __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(x), "x"(w))
#elif defined(AVX2)  // its product of bytes, vpmaddubsw, would saturate
#define DOT(sums, x, w) \
  { Words pairs; __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sums), "=&x"(pairs) : "x"(x), "x"(w)); }
#elif defined(ARM_DOTPROD)
#define DOT(sums, x, w) __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(x), "w"(w))
#endif

// The constants of VECTORS × LANES output channels.
typedef struct {
  Words bias[VECTORS];
  Floats multiplier[VECTORS];
  Words weights[KERNEL_HEIGHT][RUNS][WORDS][VECTORS];
} Block;

#define ROW ((long)(LEFT + WIDTH + RIGHT) * CHANNELS)
#define INLINE static inline __attribute__((always_inline, min_vector_width(LANES * 32)))

// Copies rows of an image with their padding, in the type that the dot product takes.
INLINE void stage(STAGED *restrict to, const unsigned char *restrict image, long first, long count) {
  LOOP(row, count) {
    long y = first + row;
    STAGED *line = to + row * ROW;
    if (y < 0 || y >= HEIGHT) {
      for (long i = 0; i < ROW; i++) line[i] = ZERO;
      continue;
    }
    for (long i = 0; i < LEFT * CHANNELS; i++) line[i] = ZERO;
    for (long i = 0; i < WIDTH * CHANNELS; i++) line[LEFT * CHANNELS + i] = image[y * WIDTH * CHANNELS + i] ^ FLIP;
    for (long i = 0; i < RIGHT * CHANNELS; i++) line[(LEFT + WIDTH) * CHANNELS + i] = ZERO;
  }
}

INLINE void store(RESULT *pixel, long channel, Words sums, Floats multiplier) {
#ifdef OUT_ZERO
  Floats steps = __builtin_convertvector(sums, Floats) * multiplier;
  Floats low = (Floats){} + (float)(LOW - OUT_ZERO), high = (Floats){} + (float)(HIGH - OUT_ZERO);
  steps = __builtin_elementwise_min(__builtin_elementwise_max(steps, low), high);
  // From 1.5 × 2**23 on, floats are whole numbers: adding it rounds half to even, and leaves the result in the low bits.
  sums = (Words)(steps + 12582912.0f) + OUT_ZERO;
#endif
  Results results = __builtin_convertvector(sums, Results);
  if (channel + LANES <= OUT_CHANNELS) *(Results *)(pixel + channel) = results;
  else if (channel < OUT_CHANNELS) __builtin_memcpy_inline(pixel + channel, &results, OUT_CHANNELS % LANES * sizeof(RESULT));
}

// PIXELS pixels of one block of channels, whose sums stay in registers. Beyond the last pixel, it repeats that one.
INLINE void tile(RESULT *restrict out, const STAGED *staged, const Block *block, long channel, unsigned first, unsigned last) {
  Words sums[PIXELS][VECTORS];
  const STAGED *corner[PIXELS];
  EACH(p, PIXELS) {
    unsigned pixel = MIN(first + p, last);
    corner[p] = staged + pixel / OUT_WIDTH * STRIDE_Y * ROW + pixel % OUT_WIDTH * STRIDE_X * CHANNELS;
    EACH(v, VECTORS) sums[p][v] = block->bias[v];
  }
  LOOP(i, KERNEL_HEIGHT) LOOP(j, RUNS) LOOP(k, WORDS) {
    Words w[VECTORS];
    EACH(v, VECTORS) w[v] = block->weights[i][j][k][v];
    EACH(p, PIXELS) {
      const STAGED *run = corner[p] + i * DILATION_Y * ROW + j * DILATION_X * CHANNELS;
      EACH(v, VECTORS) {
        Words x = DEPTHWISE ? __builtin_convertvector(((const Staged *)(run + channel))[v], Words)
                            : (Words){} + ((const Word *)run)[k];
        DOT(sums[p][v], x, w[v]);
      }
    }
  }
  EACH(p, PIXELS) EACH(v, VECTORS)
    store(out + (long)MIN(first + p, last) * OUT_CHANNELS, channel + v * LANES, sums[p][v], block->multiplier[v]);
}

#ifdef TABLES
// The activation: replaces each byte by its entry in the one table, or in its channel's.
INLINE void look_up(unsigned char *restrict bytes, long pixels, const unsigned char *restrict tables) {
#if TABLES == 1
  long i = 0, count = pixels * OUT_CHANNELS;
#if defined(__AVX512VBMI__) && LANES == 16  // looks 64 bytes up at once, in half of the table
  typedef signed char Bytes __attribute__((vector_size(64), aligned(1), may_alias));
  const Bytes *quarters = (const Bytes *)tables;
  for (; i + 64 <= count; i += 64) {
    Bytes x = *(Bytes *)(bytes + i), low = x, high = x;
    __asm__("vpermi2b %2, %1, %0" : "+v"(low) : "v"(quarters[0]), "v"(quarters[1]));
    __asm__("vpermi2b %2, %1, %0" : "+v"(high) : "v"(quarters[2]), "v"(quarters[3]));
    *(Bytes *)(bytes + i) = (high & (x < 0)) | (low & (x >= 0));
  }
#endif
  _Pragma("clang loop vectorize(disable) unroll_count(8)") for (; i < count; i++) bytes[i] = tables[bytes[i]];
#else
  LOOP(pixel, pixels) {
    unsigned char *own = bytes + pixel * OUT_CHANNELS;
    _Pragma("clang loop vectorize(disable) unroll_count(8)") for (long c = 0; c < OUT_CHANNELS; c++)
      own[c] = tables[c * 256 + own[c]];
  }
#endif
}
#endif

// One of PARTS shares of the output's rows, in bands whose input fits in the cache.
void integer_conv(RESULT *restrict out, const unsigned char *x, const Block *blocks, STAGED *scratch, int part) {
  STAGED *staged = scratch + (long)part * SCRATCH;
  long rows = (long)IMAGES * OUT_HEIGHT, end = rows * (part + 1) / PARTS;
  for (long row = rows * part / PARTS, band; row < end; row += band) {
    long image = row / OUT_HEIGHT, y = row % OUT_HEIGHT;
    band = MIN(MIN(BAND, OUT_HEIGHT - y), end - row);
    stage(staged, x + image * HEIGHT * WIDTH * CHANNELS, y * STRIDE_Y - TOP,
          (band - 1) * STRIDE_Y + (KERNEL_HEIGHT - 1) * DILATION_Y + 1);
    LOOP(b, BLOCKS) LOOP(t, (band * OUT_WIDTH + PIXELS - 1) / PIXELS)
      tile(out + row * OUT_WIDTH * OUT_CHANNELS, staged, blocks + b, b * VECTORS * LANES, t * PIXELS, band * OUT_WIDTH - 1);
#ifdef TABLES
    look_up((unsigned char *)out + row * OUT_WIDTH * OUT_CHANNELS, band * OUT_WIDTH, (const unsigned char *)(blocks + BLOCKS));
#endif
  }
}

// The kernels by hand, with no bounds checks. The last parameters are the extents of the grid.
#define X int(blockIdx.x * blockDim.x + threadIdx.x)
#define Y int(blockIdx.y * blockDim.y + threadIdx.y)
#define INPUT(type) const type* __restrict__
#define OUTPUT(type) type* __restrict__

extern "C" __global__ void copy(INPUT(float) x, OUTPUT(float) out, int n) {
    if (X < n) out[X] = x[X];
}

extern "C" __global__ void saxpy(float a, INPUT(float) x, OUTPUT(float) y, int n) {
    if (X < n) y[X] += a * x[X];
}

extern "C" __global__ void sine(float m, INPUT(float) x, OUTPUT(float) out, int n) {
    if (X < n) out[X] = sinf(x[X]) * m * m;
}

extern "C" __global__ void stencil(INPUT(float) field, OUTPUT(float) out, int width, int height) {
    if (X < 1 || X >= width - 1 || Y < 1 || Y >= height - 1) return;
    int i = Y * width + X;
    out[i] = 0.2f * (field[i] + field[i - 1] + field[i + 1] + field[i - width] + field[i + width]);
}

extern "C" __global__ void mandelbrot(int limit, OUTPUT(int) out, int width, int height) {
    if (X >= width || Y >= height) return;
    float real = X * (3.0f / width) - 2, imaginary = Y * (3.0f / height) - 1.5f, a = 0, b = 0;
    int steps = 0;
    for (; steps < limit && a * a + b * b <= 4; ++steps) {
        float next = a * a - b * b + real;
        b = 2 * a * b + imaginary;
        a = next;
    }
    out[Y * width + X] = steps;
}

extern "C" __global__ void gather(INPUT(float) table, INPUT(int) indices, OUTPUT(float) out, int n) {
    if (X < n) out[X] = table[indices[X]];
}

extern "C" __global__ void histogram(INPUT(unsigned char) values, unsigned* counts, int n) {
    if (X < n) atomicAdd(&counts[values[X]], 1u);
}

extern "C" __global__ void matmul(INPUT(float) a, INPUT(float) b, OUTPUT(float) out, int n, int) {
    __shared__ float a_tile[16][16], b_tile[16][16];
    int x = threadIdx.x, y = threadIdx.y;
    float total = 0;
    for (int start = 0; start < n; start += 16) {
        a_tile[y][x] = a[Y * n + start + x];
        b_tile[y][x] = b[(start + y) * n + X];
        __syncthreads();
        for (int k = 0; k < 16; ++k) total += a_tile[y][k] * b_tile[k][x];
        __syncthreads();
    }
    out[Y * n + X] = total;
}

extern "C" __global__ void reduction(INPUT(float) values, OUTPUT(float) sums, int) {
    __shared__ float partial[256];
    int i = threadIdx.x;
    partial[i] = values[X];
    __syncthreads();
    for (int stride = 128; stride > 0; stride /= 2) {
        if (i < stride) partial[i] += partial[i + stride];
        __syncthreads();
    }
    if (i == 0) sums[blockIdx.x] = partial[0];
}

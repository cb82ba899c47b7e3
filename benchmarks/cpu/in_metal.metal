// The kernels in Metal.
#include <metal_stdlib>
using namespace metal;

constant uint TILE = 16;

kernel void sine(constant float& m, device const float* x, device float* out,
                 uint i [[thread_position_in_grid]]) {
    out[i] = sin(x[i]) * m * m;
}

kernel void saxpy(constant float& a, device const float* x, device float* y,
                  uint i [[thread_position_in_grid]]) {
    y[i] += a * x[i];
}

kernel void stencil(device const float* field, device float* out,
                    uint2 at [[thread_position_in_grid]], uint2 size [[threads_per_grid]]) {
    if (at.x > 0 && at.x < size.x - 1 && at.y > 0 && at.y < size.y - 1) {
        uint i = at.y * size.x + at.x;
        out[i] = 0.2f * (field[i] + field[i - 1] + field[i + 1] + field[i - size.x] + field[i + size.x]);
    }
}

kernel void blur(device const uchar* image, device uchar* out,
                 uint2 at [[thread_position_in_grid]], uint2 size [[threads_per_grid]]) {
    int x = at.x, y = at.y, width = size.x, height = size.y;
    for (int channel = 0; channel < 3; channel++) {
        int total = 8;
        for (int dy = -1; dy <= 1; dy++) {
            for (int dx = -1; dx <= 1; dx++) {
                int row = clamp(y + dy, 0, height - 1), column = clamp(x + dx, 0, width - 1);
                total += (2 - abs(dy)) * (2 - abs(dx)) * image[(row * width + column) * 3 + channel];
            }
        }
        out[(y * width + x) * 3 + channel] = total >> 4;
    }
}

float normal_cdf(float d) {
    float k = 1 / (1 + 0.2316419f * fabs(d));
    float series =
        k * (0.31938153f + k * (-0.356563782f + k * (1.781477937f + k * (-1.821255978f + k * 1.330274429f))));
    float tail = 0.39894228f * exp(-0.5f * d * d) * series;
    return d > 0 ? 1 - tail : tail;
}

kernel void black_scholes(device const float* price, device const float* strike, device const float* years,
                          constant float& rate, constant float& volatility, device float* out,
                          uint i [[thread_position_in_grid]], uint count [[threads_per_grid]]) {
    float spread = volatility * sqrt(years[i]);
    float d1 = (log(price[i] / strike[i]) + (rate + 0.5f * volatility * volatility) * years[i]) / spread;
    float discounted = strike[i] * exp(-rate * years[i]);
    float call = price[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - spread);
    float put = call - price[i] + discounted;
    out[i] = call;
    out[count + i] = put;
}

kernel void mandelbrot(constant int& limit, device int* out,
                       uint2 at [[thread_position_in_grid]], uint2 size [[threads_per_grid]]) {
    float real = at.x * (3.0f / size.x) - 2, imaginary = at.y * (3.0f / size.y) - 1.5f;
    float a = 0, b = 0;
    int steps = 0;
    while (steps < limit && a * a + b * b <= 4) {
        float next = a * a - b * b + real;
        b = 2 * a * b + imaginary;
        a = next;
        steps++;
    }
    out[at.y * size.x + at.x] = steps;
}

kernel void nbody(device const float* x, device const float* y, device const float* z,
                  device const float* mass, device float* out,
                  uint i [[thread_position_in_grid]], uint count [[threads_per_grid]]) {
    float ax = 0, ay = 0, az = 0;
    for (uint j = 0; j < count; j++) {
        float dx = x[j] - x[i], dy = y[j] - y[i], dz = z[j] - z[i];
        float inverse = fast::rsqrt(dx * dx + dy * dy + dz * dz + 0.01f);
        float pull = mass[j] * inverse * inverse * inverse;
        ax += dx * pull;
        ay += dy * pull;
        az += dz * pull;
    }
    out[i] = ax;
    out[count + i] = ay;
    out[2 * count + i] = az;
}

kernel void gather(device const float* table, device const int* indices, device float* out,
                   uint i [[thread_position_in_grid]]) {
    out[i] = table[indices[i]];
}

kernel void histogram(device const uchar* values, device atomic_uint* counts,
                      uint i [[thread_position_in_grid]]) {
    atomic_fetch_add_explicit(&counts[values[i]], 1, memory_order_relaxed);
}

kernel void matmul(device const float* a, device const float* b, device float* out,
                   uint2 at [[thread_position_in_grid]], uint2 size [[threads_per_grid]],
                   uint2 local [[thread_position_in_threadgroup]]) {
    threadgroup float a_tile[TILE][TILE];
    threadgroup float b_tile[TILE][TILE];
    uint n = size.x;
    float total = 0;
    for (uint start = 0; start < n; start += TILE) {
        a_tile[local.y][local.x] = a[at.y * n + start + local.x];
        b_tile[local.y][local.x] = b[(start + local.y) * n + at.x];
        threadgroup_barrier(mem_flags::mem_threadgroup);
        for (uint k = 0; k < TILE; k++)
            total += a_tile[local.y][k] * b_tile[k][local.x];
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    out[at.y * n + at.x] = total;
}

kernel void reduction(device const float* values, device float* sums,
                      uint position [[thread_position_in_grid]], uint i [[thread_position_in_threadgroup]],
                      uint group [[threadgroup_position_in_grid]]) {
    threadgroup float partial[256];
    partial[i] = values[position];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (uint stride = 128; stride > 0; stride /= 2) {
        if (i < stride)
            partial[i] += partial[i + stride];
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    if (i == 0)
        sums[group] = partial[0];
}

kernel void transfer_2d(constant float& step, device const float* source, device float* out,
                        uint2 at [[thread_position_in_grid]], uint2 size [[threads_per_grid]]) {
    uint i = at.x * size.y + at.y;
    out[i] = source[i] + step;
}

kernel void transfer_3d(constant float& step, device const float* source, device float* out,
                        uint3 at [[thread_position_in_grid]], uint3 size [[threads_per_grid]]) {
    uint i = (at.x * size.y + at.y) * size.z + at.z;
    out[i] = source[i] + step;
}

// The kernels in OpenCL C. Linear indices are size_t: with int, Intel's compiler gathers where it could load.
#define TILE 16

kernel void sine(float m, global const float* x, global float* out) {
    size_t i = get_global_id(0);
    out[i] = sin(x[i]) * m * m;
}

kernel void saxpy(float a, global const float* x, global float* y) {
    size_t i = get_global_id(0);
    y[i] += a * x[i];
}

kernel void stencil(global const float* field, global float* out) {
    size_t x = get_global_id(0), y = get_global_id(1), width = get_global_size(0), height = get_global_size(1);
    if (x > 0 && x < width - 1 && y > 0 && y < height - 1) {
        size_t i = y * width + x;
        out[i] = 0.2f * (field[i] + field[i - 1] + field[i + 1] + field[i - width] + field[i + width]);
    }
}

kernel void blur(global const uchar* image, global uchar* out) {
    int x = get_global_id(0), y = get_global_id(1), width = get_global_size(0), height = get_global_size(1);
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

kernel void black_scholes(global const float* price, global const float* strike, global const float* years,
                          float rate, float volatility, global float* out) {
    size_t i = get_global_id(0);
    float spread = volatility * sqrt(years[i]);
    float d1 = (log(price[i] / strike[i]) + (rate + 0.5f * volatility * volatility) * years[i]) / spread;
    float discounted = strike[i] * exp(-rate * years[i]);
    float call = price[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - spread);
    float put = call - price[i] + discounted;
    out[i] = call;
    out[get_global_size(0) + i] = put;
}

kernel void mandelbrot(int limit, global int* out) {
    size_t x = get_global_id(0), y = get_global_id(1), width = get_global_size(0), height = get_global_size(1);
    float real = (int)x * (3.0f / width) - 2, imaginary = (int)y * (3.0f / height) - 1.5f;
    float a = 0, b = 0;
    int steps = 0;
    while (steps < limit && a * a + b * b <= 4) {
        float next = a * a - b * b + real;
        b = 2 * a * b + imaginary;
        a = next;
        steps++;
    }
    out[y * width + x] = steps;
}

kernel void nbody(global const float* x, global const float* y, global const float* z,
                  global const float* mass, global float* out) {
    size_t i = get_global_id(0), count = get_global_size(0);
    float ax = 0, ay = 0, az = 0;
    for (size_t j = 0; j < count; j++) {
        float dx = x[j] - x[i], dy = y[j] - y[i], dz = z[j] - z[i];
        float inverse = rsqrt(dx * dx + dy * dy + dz * dz + 0.01f);
        float pull = mass[j] * inverse * inverse * inverse;
        ax += dx * pull;
        ay += dy * pull;
        az += dz * pull;
    }
    out[i] = ax;
    out[count + i] = ay;
    out[2 * count + i] = az;
}

kernel void gather(global const float* table, global const int* indices, global float* out) {
    size_t i = get_global_id(0);
    out[i] = table[indices[i]];
}

kernel void histogram(global const uchar* values, global uint* counts) {
    atomic_inc(&counts[values[get_global_id(0)]]);
}

kernel void matmul(global const float* a, global const float* b, global float* out) {
    local float a_tile[TILE][TILE];
    local float b_tile[TILE][TILE];
    size_t column = get_global_id(0), row = get_global_id(1), n = get_global_size(0);
    size_t x = get_local_id(0), y = get_local_id(1);
    float total = 0;
    for (size_t start = 0; start < n; start += TILE) {
        a_tile[y][x] = a[row * n + start + x];
        b_tile[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            total += a_tile[y][k] * b_tile[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[row * n + column] = total;
}

kernel void reduction(global const float* values, global float* sums) {
    local float partial[256];
    size_t i = get_local_id(0);
    partial[i] = values[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t stride = 128; stride > 0; stride /= 2) {
        if (i < stride)
            partial[i] += partial[i + stride];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (i == 0)
        sums[get_group_id(0)] = partial[0];
}

kernel void transfer_2d(float step, global const float* source, global float* out) {
    size_t i = get_global_id(0) * get_global_size(1) + get_global_id(1);
    out[i] = source[i] + step;
}

kernel void transfer_3d(float step, global const float* source, global float* out) {
    size_t i = (get_global_id(0) * get_global_size(1) + get_global_id(1)) * get_global_size(2) + get_global_id(2);
    out[i] = source[i] + step;
}

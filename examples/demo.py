"""Swirl an image with a Python kernel, light it as a relief with a Metal kernel, and check the results."""

import argparse
import math
import sys
import timeit

import numpy as np
from PIL import Image, ImageOps

import lanewise as lw

TWIST = 4.0
DEPTH = 0.04


@lw.kernel
def swirl(image, out, twist):
    x, y = lw.position().x, lw.position().y
    height, width, _ = image.shape
    dx, dy = np.float32(x) - width / 2, np.float32(y) - height / 2
    angle = twist * math.exp((dx * dx + dy * dy) * (-12 / min(width, height) ** 2))
    sine, cosine = math.sin(angle), math.cos(angle)
    u = min(max(dx * cosine - dy * sine + width / 2, 0), width - 1)
    v = min(max(dx * sine + dy * cosine + height / 2, 0), height - 1)
    left, top = int(u), int(v)
    right, bottom = min(left + 1, width - 1), min(top + 1, height - 1)
    for channel in range(3):
        upper = mix(image[top, left, channel], image[top, right, channel], u - left)
        lower = mix(image[bottom, left, channel], image[bottom, right, channel], u - left)
        out[y, x, channel] = np.uint8(mix(upper, lower, v - top) + 0.5)


def mix(a, b, amount):
    """A plain function: the kernel compiles it, and NumPy runs it on whole arrays."""
    return a * (1 - amount) + b * amount


RELIEF = """
#include <metal_stdlib>
using namespace metal;

float3 colour(device const uchar* image, int2 at, int2 size) {
    at = clamp(at, int2(0), size - 1);
    device const uchar* pixel = image + 3 * (at.y * size.x + at.x);
    return float3(pixel[0], pixel[1], pixel[2]);
}

kernel void relief(device const uchar* image [[buffer(0)]],
                   device uchar* out [[buffer(1)]],
                   constant float& depth [[buffer(2)]],
                   uint2 position [[thread_position_in_grid]],
                   uint2 grid [[threads_per_grid]]) {
    int2 at = int2(position), size = int2(grid);
    float3 across = colour(image, at - int2(1, 0), size) - colour(image, at + int2(1, 0), size);
    float3 down = colour(image, at - int2(0, 1), size) - colour(image, at + int2(0, 1), size);
    float3 luma = depth * float3(0.3, 0.6, 0.1);
    float3 normal = normalize(float3(dot(across, luma), dot(down, luma), 1.0));
    float light = max(dot(normal, float3(-0.36, -0.48, 0.8)), 0.0);
    float3 lit = min(colour(image, at, size) * (0.2 + light) + 160.0 * pow(light, 24.0), 255.0);
    for (int channel = 0; channel < 3; channel++)
        out[3 * (at.y * size.x + at.x) + channel] = uchar(lit[channel] + 0.5);
}
"""


def swirl_in_numpy(image, twist):
    height, width, _ = image.shape
    y, x = np.indices((height, width), np.float32, sparse=True)
    dx, dy = x - width / 2, y - height / 2
    angle = twist * np.exp((dx * dx + dy * dy) * (-12 / min(width, height) ** 2))
    sine, cosine = np.sin(angle), np.cos(angle)
    across, left = np.modf(np.clip(dx * cosine - dy * sine + width / 2, 0, width - 1))
    down, top = np.modf(np.clip(dx * sine + dy * cosine + height / 2, 0, height - 1))
    left, top = left.astype(int), top.astype(int)
    right, bottom = np.minimum(left + 1, width - 1), np.minimum(top + 1, height - 1)
    upper = mix(image[top, left], image[top, right], across[..., None])
    lower = mix(image[bottom, left], image[bottom, right], across[..., None])
    return (mix(upper, lower, down[..., None]) + 0.5).astype(np.uint8)


def relief_in_numpy(image, depth):
    height = np.pad(image @ (depth * np.float32([0.3, 0.6, 0.1])), 1, mode="edge")
    across, down = height[1:-1, :-2] - height[1:-1, 2:], height[:-2, 1:-1] - height[2:, 1:-1]
    light = np.maximum((0.8 - 0.36 * across - 0.48 * down) / np.sqrt(across**2 + down**2 + 1), 0)[..., None]
    return (np.minimum(image * (0.2 + light) + 160 * light**24, 255) + 0.5).astype(np.uint8)


def generated_image(size=1024):
    """A complex function, coloured by its phase and tiled along its level lines."""
    y, x = np.ogrid[-1.6 : 1.6 : size * 1j, -1.6 : 1.6 : size * 1j]
    z = x + 1j * y
    value = np.log((z**5 - 1) / (z**2 + 0.3j))
    tiles = abs(np.sin(6 * value.real) * np.sin(6 * value.imag)) ** 0.3
    hues = 0.58 + 0.42 * np.cos(value.imag[..., None] + [0, 1.1, 2.4])
    return (255 * hues * (0.25 + 0.75 * tiles[..., None])).astype(np.uint8)


def read_image(path):
    """An image of any mode as upright 8-bit RGB, over white."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):
        # Pillow would clip deep grey levels to 255, so stretch them instead.
        levels = np.nan_to_num(np.asarray(image, np.float64), posinf=0, neginf=0)
        image = Image.fromarray(((levels - levels.min()) * 255 / (np.ptp(levels) or 1)).astype(np.uint8))
    layer = image.convert("RGBA" if image.has_transparency_data else "RGB").convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), layer).convert("RGB"))


def apply(title, kernel, in_numpy, image, strength):
    """Run a kernel over the image, check it against NumPy, and print both times."""
    height, width, _ = image.shape
    out = np.empty_like(image)
    ours = min(timeit.repeat(lambda: kernel(image, out, strength, grid=(width, height)), number=1, repeat=6))
    numpy = min(timeit.repeat(lambda: in_numpy(image, strength), number=1, repeat=3))
    difference = abs(out.astype(np.int16) - in_numpy(image, strength)).max()
    if difference > 1:
        sys.exit(f"{title}: the result differs from NumPy's by {difference} levels of 255.")
    print(
        f"{title:15} {ours * 1e3:8.2f} ms   NumPy {numpy * 1e3:8.2f} ms   {numpy / ours:5.1f}x   same result"
    )
    return out


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", help="any file that Pillow reads (default: a generated image)")
    parser.add_argument("--output", default="demo.png", help="the PNG to write (default: %(default)s)")
    options = parser.parse_args()
    try:
        image = read_image(options.image) if options.image else generated_image()
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        sys.exit(f"Cannot read {options.image} as an image: {error}")

    print(f"{image.shape[1]} x {image.shape[0]} pixels")
    swirled = apply("swirl (Python)", swirl, swirl_in_numpy, image, TWIST)
    lit = apply("relief (Metal)", lw.compile_metal(RELIEF)["relief"], relief_in_numpy, swirled, DEPTH)
    Image.fromarray(np.hstack([image, swirled, lit])).save(options.output, "PNG")
    print(f"Wrote {options.output}: the image, then swirled, then lit.")


if __name__ == "__main__":
    main()

"""`make DIR` saves an image in many forms; `compare DIR` judges what against_pillow.rs wrote."""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image


def make(folder):
    noise = np.random.default_rng(0).integers(0, 256, (12, 17, 4), dtype=np.uint8)
    bands = [Image.fromarray(noise[..., c]).resize((101, 67)) for c in range(4)]
    rgba, rgb = Image.merge("RGBA", bands), Image.merge("RGB", bands[:3])
    rgba.paste((200, 50, 10, 0), (0, 0, 30, 30))
    palette = rgb.quantize(16)
    forms = {
        "420.jpg": (rgb, {"subsampling": 2}),
        "422.jpg": (rgb, {"subsampling": 1}),
        "progressive.jpg": (rgb, {"progressive": True}),
        "restarts.jpg": (rgb, {"restart_marker_blocks": 3}),
        "kept-rgb.jpg": (rgb, {"keep_rgb": True}),
        "gray.jpg": (bands[0], {"progressive": True}),
        "cmyk.jpg": (Image.merge("CMYK", bands), {}),
        "one-pixel.jpg": (rgb.resize((1, 1)), {}),
        "thin.jpg": (rgb.resize((3, 90)), {}),
        "two-frames.jpg": (rgb, {"format": "MPO", "save_all": True, "append_images": [bands[0]]}),
        "transparent.png": (rgba, {}),
        "gray-transparent.png": (rgba.convert("LA"), {}),
        "palette.png": (palette, {"transparency": 3}),
        "one-bit.png": (rgb.convert("1"), {}),
        "png.jpeg": (rgb, {"format": "PNG"}),
        "jpeg.png": (rgb, {"format": "JPEG"}),
        "no-extension": (rgb, {"format": "JPEG"}),
        "plain.bmp": (rgb, {}),
        "transparent.gif": (palette, {"transparency": 3}),
        "lossless.webp": (rgba, {"lossless": True, "exact": True}),
        "lossy.webp": (rgb, {}),
        "plain.tif": (rgb, {}),
        "lzw.tiff": (rgba, {"compression": "tiff_lzw"}),
        "gray.tif": (bands[0], {"compression": "tiff_adobe_deflate"}),
        "jpeg.tif": (rgb, {"compression": "jpeg"}),
        "fax.tif": (rgb.convert("1"), {"compression": "group4"}),
        "colour.ppm": (rgb, {}),
        "gray.pgm": (bands[0], {}),
        "one-bit.pbm": (rgb.convert("1"), {}),
    }
    for name, (image, options) in forms.items():
        image.save(folder / name, **options)
    plain = (folder / "420.jpg").read_bytes()
    (folder / "trailing-bytes.jpg").write_bytes(plain + b"\0trailer" * 9)
    (folder / "padded.jpg").write_bytes(plain.replace(b"\xff\xc0", b"padding\xff\xc0", 1))
    (folder / "padded-end.jpg").write_bytes(plain[:-2] + b"padding" * 3 + plain[-2:])


def transformed(image, preprocessing, place):
    from torchvision.transforms import InterpolationMode, functional

    size, mode = preprocessing["size"], InterpolationMode(preprocessing["filter"])
    if place is None:
        image = functional.resize(image, preprocessing["resize"], mode)
        image = functional.center_crop(image, size)
    else:
        left, top, width, height = place["crop"]
        image = functional.resized_crop(image, top, left, height, width, [size, size], mode)
        image = functional.hflip(image) if place["flipped"] else image
    values = functional.to_tensor(image)
    values = functional.normalize(values, preprocessing["mean"], preprocessing["deviation"])
    return values.permute(1, 2, 0).numpy()


def compare_image(folder, entry):
    image = Image.open(entry["path"]).convert("RGB")
    ours = np.fromfile(folder / entry["rgb"], np.uint8).reshape(image.height, image.width, 3)
    decoded = np.abs(ours.astype(int) - np.asarray(image)).max()
    errors = []
    for view in entry["views"]:
        expected = transformed(image, view["preprocessing"], view["place"])
        ours = np.fromfile(folder / view["pixels"], "<f4").reshape(expected.shape)
        errors.append((ours - expected) * 255 * view["preprocessing"]["deviation"])
    return decoded, max(np.abs(e).max() for e in errors), max(np.abs(e).mean() for e in errors)


def compare_draws(size, places):
    import torch
    from scipy.stats import ks_2samp
    from torchvision.transforms import RandomResizedCrop

    torch.manual_seed(0)
    image = Image.new("L", size)
    theirs = [RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in places]
    theirs = np.array(theirs)[:, [1, 0, 3, 2]]
    ours = np.array([place["crop"] for place in places])
    for column in range(4):
        assert ks_2samp(ours[:, column], theirs[:, column]).pvalue > 0.001, (size, column)
    assert 0.45 < np.mean([place["flipped"] for place in places]) < 0.55


def compare(folder):
    listing = json.loads((folder / "listing.json").read_text())
    levels = {entry["path"]: compare_image(folder, entry) for entry in listing["images"]}
    # Decoding rounds once and each pass of a resize once more, each by at most a level.
    wrong = {path: e for path, e in levels.items() if e[0] > 1 or e[1] > 2.01 or e[2] > 0.35}
    assert not wrong, wrong
    for draws in listing["draws"]:
        compare_draws(**draws)
    print(len(levels), "images; worst decoded, transformed, mean:", np.max([*levels.values()], 0))


if __name__ == "__main__":
    {"make": make, "compare": compare}[sys.argv[1]](Path(sys.argv[2]))

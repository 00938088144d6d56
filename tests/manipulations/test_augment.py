import copy
import pickle

import kornia
import numpy as np
import pytest
import torch
from torch import nn
from torchvision.transforms.v2 import functional as tv

from cgfast import Augment, CgfastError, PretextTask, manipulation
from cgfast.manipulations.arrays import NumpyArrays
from cgfast.manipulations.description import as_chain, describe, describe_chain, rebuild
from tests.helpers import distance, encode, picture, pillow

SEEDS = torch.arange(6)


def pictures(count=6, height=12, width=24):
    return torch.from_numpy(np.stack([picture(n, height, width) for n in range(count)])).permute(0, 3, 1, 2)


def flip(images):
    return images.flip(3)


def add(images, amount):
    return images // 2 + amount.view(-1, 1, 1, 1).to(torch.uint8)


def test_steps_come_in_order(backend):
    steps = [
        manipulation("solarize", threshold=100),
        manipulation("quantize", bits=5),
        manipulation("jpeg", quality=60),
        flip,
        manipulation("brightness", factor=0.5),
        manipulation("solarize", threshold=50),
    ]
    images = pictures(2)
    found = Augment(steps, backend.name)(images.to(backend.device), SEEDS[:2]).cpu()
    for image, result in zip(images, found, strict=True):
        before = tv.posterize(tv.solarize(image, 100), 5).permute(1, 2, 0).numpy()
        after = torch.from_numpy(pillow(encode(before, quality=60))).permute(2, 0, 1)
        assert torch.equal(result, tv.solarize(after.flip(2) // 2, 50))
    assert torch.equal(images, pictures(2))


def test_each_step_has_its_probability_and_its_own_draws():
    augment = Augment([("gaussian", 0.5), ("jpeg", 0.25), (["median", "resample"], 0.8), ("grey", 0), "hue"])
    seeds = np.arange(20_000)
    blur, jpeg, either, never, always = augment.planner.draw(NumpyArrays(), seeds)
    assert not never.numbers.any() and always.numbers.all()
    assert np.allclose([(either.numbers == number).mean() for number in range(3)], [0.2, 0.4, 0.4], atol=0.015)
    labels = PretextTask("binary").draw(torch.from_numpy(seeds)).labels.numpy()
    assert np.allclose(np.corrcoef([blur.numbers, jpeg.numbers, labels]), np.eye(3), atol=0.03)
    assert np.allclose([blur.numbers.mean(), jpeg.numbers.mean()], [0.5, 0.25], atol=0.015)
    assert set(jpeg.params[jpeg.numbers > 0, 0]) == set(range(30, 101))
    sizes, counts = np.unique(either.params[either.numbers == 1, 0], return_counts=True)
    assert sizes.tolist() == [3, 5, 7] and counts.min() > 0.9 * counts.max()


def test_a_sample_depends_only_on_its_seed():
    augment, images = Augment([("gaussian", 0.5), ("jpeg", 0.5), "noise"]), pictures()
    assert torch.equal(augment(images, SEEDS)[3:], augment(images[3:].contiguous(), SEEDS[3:]))


def test_without_seeds_it_follows_torchs_generator():
    model, results = nn.Sequential(Augment(["noise"])), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        results.append(model(pictures()))
    assert torch.equal(results[0], results[1]) and not torch.equal(results[0], results[2])
    assert not torch.equal(model(pictures()), results[2]) and not model.state_dict()


@pytest.mark.parametrize("steps", [[], ["grey"], [flip]])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_any_mean_and_deviation(backend, steps, layout):
    augment, mean, std = Augment(steps, backend.name), (0.1, 0.5, 0.7), (0.2, 0.3, 1)
    images = pictures(2).contiguous(memory_format=layout).to(backend.device)
    out = augment(images, SEEDS[:2], normalize=(mean, torch.tensor(std)))
    assert torch.allclose(out, tv.normalize(augment(images, SEEDS[:2]) / 255, mean, std), atol=1e-5)
    assert out.is_contiguous(memory_format=layout)


def test_a_task_takes_them_too():
    task, images = PretextTask(), pictures()
    assert torch.allclose(task(images, SEEDS, normalize=(0.5, 0.5))[0], task(images, SEEDS)[0] / 127.5 - 1, atol=1e-5)
    for wrong in ((0.5, 0), ((1, 2), (1, 2)), "imagenet", (1, 2, 3), (float("nan"), 1)):
        with pytest.raises(CgfastError, match="mean, std"):
            task(images, SEEDS, normalize=wrong)


def test_copies_give_the_same_before_and_after_use(backend):
    images = pictures(2).to(backend.device)
    augment = Augment([("grey", 0.5), manipulation(add, amount=(0, 99))], backend.name)
    for made in (augment, PretextTask(["gamma", flip], backend.name)):
        early = pickle.loads(pickle.dumps(made))
        expected = made(images, SEEDS[:2])[0]
        for other in (early, pickle.loads(pickle.dumps(made)), copy.deepcopy(made)):
            assert torch.equal(other(images, SEEDS[:2])[0], expected)


def test_own_functions_get_their_own_samples_and_parameters(backend):
    task = PretextTask(["none", manipulation(add, amount=(0, 99)), flip], backend.name)
    images = pictures()
    plan = task.draw(SEEDS, torch.tensor([0, 1, 2, 1, 2, 0]))
    found = task.apply(images.to(backend.device), plan).cpu()
    each = torch.stack([images, add(images, plan.params[:, 0]), flip(images)])
    assert task.classes == ["none", "add", "flip"] and torch.equal(found, each[plan.labels, torch.arange(6)])


def test_kornias_and_torchvisions_operations():
    images = pictures()
    brighter = manipulation(kornia.enhance.adjust_brightness, floats=True, factor=0.2)
    assert distance(Augment([brighter, tv.invert])(images), 255 - (images.int() + 51).clamp(max=255)) == 0
    coarse = manipulation(tv.posterize, by_image=True, bits=range(2, 5))
    found = Augment([coarse])(images := pictures(30), torch.arange(30))
    fits = torch.stack([(found == tv.posterize(images, bits)).flatten(1).all(1) for bits in (2, 3, 4)])
    assert fits.any(0).all() and fits.any(1).all()
    with pytest.raises(RuntimeError, match="by_image=True"):
        Augment([manipulation(tv.adjust_gamma, gamma=(0.5, 2))])(images)


def test_it_works_inside_a_compiled_model():
    augment, task = Augment("gaussian(p=0.5), noise"), PretextTask()

    def model(images):
        return task(augment(images + 1, SEEDS), SEEDS, normalize=True)[0] * 2

    assert torch.equal(torch.compile(model, backend="eager")(pictures()), model(pictures()))


def test_chains_and_text_as_steps():
    expected = Augment("median(size=(3, 7)), jpeg(subsampling='4:4:4', p=0.5), ([grey, hue(hue=(0, 0.1))], 1)").links
    steps = [Augment(["median(size=(3, 5, 7))"]), ["jpeg(subsampling=4:4:4)", 0.5], "[grey,\xa0hue(hue=(0, +0.1))]"]
    assert Augment(steps).links == expected
    assert PretextTask(["none", "jpeg(quality=50)"]).classes == ["none", "jpeg"]


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: x[..., 1:], "shape"), (lambda x: x / 255, "floats=True"), (lambda x: None, "NoneType")],
)
def test_a_function_that_returns_something_else(function, message):
    with pytest.raises(CgfastError, match=message):
        Augment([function])(pictures())


@pytest.mark.parametrize(
    "text",
    [
        "gaussian(sigma=(0, 2), p=0.5), jpeg(quality=(40, 90), subsampling='4:4:4'), "
        "([median, channel-noise(red=5)], 0.1)",
        """[(gaussian(sigma=[0, 2]), .5),
            jpeg(subsampling="4:4:4", quality=(40, 90), p=1), (["median", channel-noise(red=5)], 0.1),]""",
    ],
)
def test_a_chain_as_text_and_as_stored(text):
    expected = Augment(
        [
            (manipulation("gaussian", sigma=(0, 2)), 0.5),
            manipulation("jpeg", quality=(40, 90), subsampling="4:4:4"),
            (["median", manipulation("channel-noise", red=5)], 0.1),
        ]
    )
    assert Augment(text).links == expected.links
    assert torch.equal(as_chain(describe_chain(expected))(pictures(), SEEDS), expected(pictures(), SEEDS))


def test_a_task_as_text_and_as_stored():
    cubic, turned = manipulation("resample", "cubic", method="bicubic"), manipulation("hue", hue=(-0.1, 0.2))
    for text, expected in {
        "none, resample(method=bicubic, name=cubic), hue(hue=(-0.1, 0.2))": ["none", cubic, turned],
        "{clean: none, 'not clean': [blur, median]}": {"clean": "none", "not clean": ["blur", "median"]},
    }.items():
        assert PretextTask(text).manipulations == PretextTask(expected).manipulations
        assert describe(rebuild(describe(PretextTask(text)))) == describe(PretextTask(expected))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("jpeg(quality=101)", "within 1 to 100"),
        ("jpeg(qualty=50)", "parameter of jpeg"),
        ("jpeg(subsampling=420)", "4:2:0"),
        ("jpeg(50)", "cannot read"),
        ("jpeg(quality=(30, 100)", "cannot read"),
        ("jpeg] + [grey", "cannot read"),
        ("__import__('os').getcwd()", "cannot read"),
        ("median(size=4)", "odd"),
        ("gaussian(sigma=9)", "within 0 to 8"),
        ("jpeg(p=50)", "from 0 to 1"),
        ("jpeg(p=often)", "must be a number"),
        ("jpg", "jpeg"),
        ("[median, resample]", "ambiguous"),
        ("jpeg(quality=30)(p=0.5)", "cannot read"),
        ("jpeg(quality=30-100)", "cannot read '30 - 100'"),
        (f"jpeg(quality={'9' * 400})", "within 1 to 100"),
        ("a-" * 900 + "a", "cannot read"),
        ("grey(x=1)", "no parameters"),
        ([(Augment("jpeg"), 0.5)], "bare step"),
        ("(" * 5000, "cannot read"),
        (["grey"] * 33, "at most 32"),
        ([3], "not int"),
        ([[]], "at least one"),
        ({"jpeg": 0.5}, "list of steps"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_are_named(steps, message):
    with pytest.raises(CgfastError, match=message):
        Augment(steps)

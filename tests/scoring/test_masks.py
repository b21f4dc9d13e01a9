"""Yes/no and class maps, against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from tests.scoring.surfaces import scored, suite, tile
from tilescore.errors import ClassMismatch, InvalidProtocol, ShapeMismatch

seeds = st.integers(0, 9999)


def pooled(protocol, pairs, **settings):
    own = suite(protocol, **settings)
    tiles = [tile(str(k), prediction=p, reference=g) for k, (p, g) in enumerate(pairs)]
    return own.summarize(own.score(tiles))


def values(summary):
    return {name: metric.value for name, metric in summary.metrics.items()}


def flat(pairs):
    return (np.concatenate([side.ravel() for side in sides]) for sides in zip(*pairs, strict=True))


@given(seeds, st.sampled_from([0.3, 0.5, 0.7]))
def test_pooled_yes_no_metrics_agree_with_scikit_learn(seed, threshold):
    rng, pairs = np.random.default_rng(seed), []
    for shape, share in (((9, 40), 0.4), ((9, 40), 0), ((20, 7), 0.1)):
        true = rng.random(shape) < share
        pairs.append(
            ((0.3 * true + 0.7 * rng.random(shape)).clip(0.01, 0.99), np.uint8(255 * true))
        )
    probability, true = flat(pairs)
    true, yes = true > 0, probability >= threshold
    tn, fp, fn, tp = metrics.confusion_matrix(true, yes).ravel()
    bce = [metrics.log_loss(g.ravel() > 0, p.ravel(), labels=[False, True]) for p, g in pairs]

    summary = pooled("binary-mask", pairs, threshold=threshold)

    assert values(summary) == pytest.approx(
        {
            "iou": metrics.jaccard_score(true, yes),
            "f1": metrics.f1_score(true, yes),
            "precision": metrics.precision_score(true, yes),
            "recall": metrics.recall_score(true, yes),
            "mcc": metrics.matthews_corrcoef(true, yes),
            "binary_cross_entropy": np.mean(bce),
            "true_positives": tp,
            "false_positives": fp,
            "false_negatives": fn,
            "true_negatives": tn,
        }
    )
    assert summary.metrics["precision"].n == 2  # the empty tile's false alarms still count above


def test_counts_are_exact_beyond_float32():
    side = 4097  # 4097² is odd and above 2²⁴

    scores = scored(*np.ones((2, side, side), np.uint8), "binary-mask", metrics=["true_positives"])

    assert scores.scores["true_positives"] == side**2


def test_tversky_spans_precision_to_recall():
    def tversky(name, alpha, beta):
        return {"metric": "tversky", "name": name, "params": {"alpha": alpha, "beta": beta}}

    entries = [tversky("p", 1, 0), tversky("r", 0, 1), tversky("j", 1, 1), "tversky"]

    scores = scored([[1, 1, 1, 0, 0]], [[1, 0, 0, 1, 0]], "binary-mask", metrics=entries).scores

    assert scores == pytest.approx({"p": 1 / 3, "r": 1 / 2, "j": 1 / 4, "tversky": 2 / 5})


def test_thresholds_are_inclusive_and_integers_ignore_them():
    def positives(prediction, reference, **settings):
        return scored(prediction, reference, "binary-mask", **settings).scores["true_positives"]

    assert positives([[0.5, 0.49, 1]], [[0.5, 1, 0.49]]) == 1
    assert positives(np.float32([[0.7]]), [[1]], threshold=0.7) == 1
    assert positives([[1, 0]], [[-3, 1]], threshold=0) == 1


def test_a_prediction_of_all_no_scores_zero_and_not_null():
    scores = scored([[0, 0, 0]], [[1, 0, 0]], "binary-mask").scores

    assert [scores[name] for name in ("precision", "recall", "f1", "iou", "mcc")] == [0] * 5
    assert scores["binary_cross_entropy"] == pytest.approx(-np.log(1e-7) / 3)


@given(seeds)
def test_pooled_class_metrics_agree_with_scikit_learn(seed):
    rng, pairs = np.random.default_rng(seed), []
    for labels in ([0, 1, 7, 255], [1, 2, 255], [0, 900]):
        true = rng.choice(labels, (6, 11)).repeat(3, axis=1)
        wrong = rng.choice([*labels, 5], true.shape)
        pairs.append((np.where(rng.random(true.shape) < 0.7, true, wrong), true))
    predicted, true = flat(pairs)
    predicted, true = predicted[true != 255], true[true != 255]
    labels = sorted({*predicted.tolist(), *true.tolist()} - {255})
    ious = metrics.jaccard_score(true, predicted, labels=labels, average=None)
    own = ["miou", "mean_f1", "pixel_accuracy", {"metric": "class_iou", "params": {"label": 1}}]

    summary = pooled("segmentation", pairs, metrics=own)

    assert values(summary) == pytest.approx(
        {
            "miou": ious.mean(),
            "mean_f1": metrics.f1_score(true, predicted, labels=labels, average="macro"),
            "pixel_accuracy": metrics.accuracy_score(true, predicted),
            "class_iou": ious[labels.index(1)],
        }
    )
    expected = dict(zip(map(str, labels), ious, strict=True))
    assert summary.metrics["miou"].per_class == pytest.approx(expected)


def probabilities(seed=0):
    rng = np.random.default_rng(seed)
    return np.moveaxis(rng.dirichlet(np.ones(4), (8, 9)), -1, 0), rng.integers(0, 4, (8, 9))


def test_probability_bands_give_a_cross_entropy_and_their_likeliest_class():
    bands, true = probabilities()

    scores = scored(bands, true, "segmentation").scores
    of_labels = scored(bands.argmax(0), true, "segmentation").scores

    expected = metrics.log_loss(true.ravel(), bands.reshape(4, -1).T)
    assert scores.pop("cross_entropy") == pytest.approx(expected)
    assert of_labels.pop("cross_entropy") is None
    assert scores == of_labels


def test_cross_entropy_cannot_be_gamed():
    bands, true = probabilities()

    certain_of_all = scored(np.ones_like(bands), true, "segmentation").scores
    logits = scored(np.log(bands), true, "segmentation").scores
    mixed = pooled("segmentation", [(bands, true), (bands.argmax(0), true)])

    assert certain_of_all["cross_entropy"] == pytest.approx(np.log(4))
    assert logits["cross_entropy"] is None
    assert logits["miou"] == scored(bands, true, "segmentation").scores["miou"]
    assert "cross_entropy is null for tile 1 only" in mixed.unranked


@pytest.mark.parametrize(
    ("prediction", "reference", "settings", "error", "message"),
    [
        (
            [[0, 5]],
            [[0, 1]],
            {"classes": 3},
            ClassMismatch,
            "prediction .* 5, but the protocol has 3",
        ),
        ([[0, 1]], [[0, 3]], {"classes": 3}, ClassMismatch, "reference .* label 3"),
        ([[0, 0.6]], [[0, 1]], {}, ClassMismatch, "label 0.6"),
        ([[0, 1]], [[0, -1]], {}, ClassMismatch, "label -1, .* `ignore_label`"),
        (np.ones((2, 1, 2)), [[0, 2]], {}, ClassMismatch, "label 2, but .* bands for 2 classes"),
        (np.ones((2, 1, 2)), [[0, 1]], {"classes": 3}, ClassMismatch, "2 bands .* 3 classes"),
        (np.ones((3, 1, 2), int), [[0, 1]], {}, ShapeMismatch, "3 bands of integers"),
        ([[0, 1]], np.ones((3, 1, 2), int), {}, ShapeMismatch, "If colours are the classes"),
        ([[0, 1]], [[0, 1]], {"metrics": ["iou"]}, InvalidProtocol, "extend binary-mask"),
    ],
)
def test_a_mismatch_of_classes_names_both_sides(prediction, reference, settings, error, message):
    with pytest.raises(error, match=message):
        scored(prediction, reference, "segmentation", **settings)


def test_a_stray_label_under_an_ignored_pixel_is_no_error():
    record = scored([[0, 77]], [[0, -1]], "segmentation", classes=2, ignore_label=-1)

    assert record.scores["miou"] == 1


def test_logits_have_no_binary_cross_entropy():
    scores = scored([[3.0, -3.0]], [[1, 0]], "binary-mask", threshold=0).scores

    assert (scores["iou"], scores["binary_cross_entropy"]) == (1, None)


@pytest.mark.parametrize("top", [2, 300, 65_533, 65_535])
def test_labels_of_any_size_are_told_apart(top):
    reference = np.uint16([0, 1, top, top]).repeat(64).reshape(16, 16)
    prediction = np.uint16([0, top, top, 255]).repeat(64).reshape(16, 16)
    own = suite("segmentation")

    summary = own.summarize(own.score([tile(prediction=prediction, reference=reference)]))

    assert summary.metrics["miou"].per_class == {"0": 1, "1": 0, str(top): 1 / 3}

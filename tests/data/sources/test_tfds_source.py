import sys

import numpy as np
import pytest
from data_samples import encoded, load, noise, sizes

from cifar_jax.errors import InputError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="TFDS has ArrayRecord on Linux")

NAMES = ["stop", "go"]
COUNTS = {"train": 20, "test": 6}


@pytest.fixture
def prepared(tmp_path, monkeypatch):
    """A real ArrayRecord set, made by TFDS, and the folder of its files."""
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))

    def examples(split):
        for number in range(COUNTS[split]):
            picture = tmp_path / "picture.png"
            picture.write_bytes(encoded(noise((split, number))))
            yield number, {"image": str(picture), "label": number % 2}

    with tfds.core.registered.skip_registration():

        class Signs(tfds.core.GeneratorBasedBuilder):
            VERSION = tfds.core.Version("1.0.0")

            def _info(self):
                features = {
                    "image": tfds.features.Image(),
                    "label": tfds.features.ClassLabel(names=NAMES),
                }
                return tfds.core.DatasetInfo(
                    builder=self, features=tfds.features.FeaturesDict(features)
                )

            def _split_generators(self, _):
                return {split: self._generate_examples(split) for split in COUNTS}

            def _generate_examples(self, split):
                yield from examples(split)

    builder = Signs(data_dir=tmp_path, file_format="array_record")
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    builder.download_and_prepare(download_config=offline)
    return tmp_path / "signs/1.0.0"


def test_a_prepared_set_is_read_without_tensorflow(prepared):
    dataset = load("tfds:signs")
    assert dataset.classes == ("stop", "go")
    assert sizes(dataset) == {"train": 18, "validation": 2, "test": 6}
    test = dataset.splits["test"]  # TFDS shuffles its records
    found = {
        image.tobytes(): label for image, label in zip(test.images(), test.labels, strict=True)
    }
    assert found == {noise(("test", number)).tobytes(): number % 2 for number in range(6)}
    assert np.array_equal(load("tfds:signs:1.*.*").splits["test"].hashes, test.hashes)
    assert "tensorflow" not in sys.modules


def test_a_set_cannot_name_code_to_import(prepared):
    path = prepared / "features.json"
    path.write_text(
        path.read_text().replace("tensorflow_datasets.core.features.image_feature", "this")
    )
    with pytest.raises(InputError, match=r"needs the code of this\.Image"):
        load("tfds:signs")


def test_a_set_in_tfrecord_format_is_sent_to_a_new_folder(prepared):
    path = prepared / "dataset_info.json"
    path.write_text(path.read_text().replace("array_record", "tfrecord"))
    with pytest.raises(InputError, match="TFDS_DATA_DIR to a new folder"):
        load("tfds:signs")


def test_an_unprepared_set_points_to_the_extra(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(InputError, match="tfds-prepare"):
        load("tfds:absent")

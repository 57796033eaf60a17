"""The model and the data that the sections share."""

import math
from functools import cache

from edgeser import Recognizer
from edgeser.audio import find_audio_files
from edgeser_training.data.corpora import read_corpus
from edgeser_training.data.provenance import Provenance
from edgeser_training.data.splits import create_splits
from edgeser_training.evaluation.classes import select_scorable_clips
from edgeser_training.evaluation.running import run_model
from edgeser_training.inference.batch import map_files_or_raise

MAX_DEV_CLIPS_PER_DIRECTORY = 100


class BenchmarkContext:
    """A model and its evaluation data. Each corpus is predicted once, on first use."""

    def __init__(self, model, data_root, use_dev):
        self.recognizer, self.data_root, self.use_dev = Recognizer(model), data_root, use_dev
        self.unseen_corpora = ["ravdess", "emovo"]
        if use_dev:
            trained = Provenance.from_metadata(self.recognizer.info.provenance).corpora
            self.unseen_corpora = [name for name in ("emodb", "banglaser") if name not in trained]
        self.predict_corpus = cache(self._predict_corpus)
        self.predict_directory = cache(self._predict_directory)

    def get_directory(self, name):
        return self.data_root / name / ("train" if self.use_dev else "test")

    def _predict_directory(self, name):
        paths = find_audio_files(self.get_directory(name))
        if self.use_dev:
            paths = paths[:: math.ceil(len(paths) / MAX_DEV_CLIPS_PER_DIRECTORY)]
        return map_files_or_raise(Recognizer.predict, self.recognizer, paths, name)

    def _predict_corpus(self, corpus):
        manifest = read_corpus(corpus, self.data_root / corpus)
        if corpus == "crema-d":
            first_fold = create_splits(manifest)[0]
            manifest = first_fold.dev if self.use_dev else first_fold.test
        scorable = select_scorable_clips(manifest, self.recognizer.labels)
        return run_model(self.recognizer.path, scorable)

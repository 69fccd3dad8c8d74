"""Copying a model."""

from pymc_decide._model.transform.remake import copy_model as copy_model

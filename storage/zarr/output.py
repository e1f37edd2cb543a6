"""Writing Zarr: chunks go where no reader looks, and metadata comes last."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ooc.errors import Error, exists_error
from ooc.storage import journal
from ooc.storage.formats import is_pyramid
from ooc.storage.protocols import Grid, Output, Sink, Source, TableSource, WriteOptions
from ooc.storage.pyramids import copy
from ooc.storage.staging import StagedOutput, remove
from ooc.storage.temporary import TemporaryFolder
from ooc.storage.zarr import metadata
from ooc.storage.zarr.draft import Draft
from ooc.storage.zarr.images import ImageDraft
from ooc.storage.zarr.location import Location
from ooc.storage.zarr.sink import UNFINISHED

_REPLACEMENT = ".ooc-new"  # the suffix under which S3 holds what is to replace a store


class _DraftOutput(Output):
    _draft: Draft

    @abstractmethod
    def _bring_in(self) -> None: ...

    def copies(self) -> Iterator[tuple[Source, Sink]]:
        while self._draft.copies:
            yield self._draft.copies.pop(0)

    def publish(self) -> Source | TableSource:
        for source, sink in self.copies():
            copy(source, sink)
        with self._draft.publishing():
            self._bring_in()
        return self._draft.finish()


class FolderOutput(_DraftOutput, StagedOutput):
    def __init__(self, draft: Draft, dry: bool) -> None:
        self._draft = draft
        super().__init__(draft.top.path, draft.options, dry)

    def is_store(self, path: Path) -> bool:
        return any((path / key).exists() for key in metadata.KEYS)

    def adds_member(self) -> bool:
        return bool(self._draft.inner)  # an empty folder may become the group

    def start(self, options: WriteOptions) -> None:
        if self._draft.arrays:  # one write is published, and another follows
            previous, self._draft = self._draft, type(self._draft)(self._draft.path, options)
            if self._draft.top != previous.top:  # the group is there now, so lock only the member
                self.close()
                super().__init__(self._draft.top.path, options, dry=False)
                return
        super().start(options)

    def begin(self) -> None:
        self._draft.inspect()

    def resume_key(self) -> str:
        old = self._draft.old
        return repr(
            (super().resume_key(), self._draft.version, self.updating and old and old.stamp)
        )

    def add(
        self, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid = None
    ) -> Sink:
        staging = Location(str(self.staged))
        if not self.dry:
            staging.put(UNFINISHED, b"")
        return self._draft.add(staging, column, shape, dtype, grid)

    def _bring_in(self) -> None:
        draft = self._draft
        documents = draft.describe(Location(str(self.staged)))
        remove(self.staged / UNFINISHED)
        draft.check_unchanged()
        if self.options.region is not None:
            self.merge_in(documents)
        elif self.appending and draft.options.groups is not None:
            self.move_in(documents, hide=False)
        elif self.appending:  # rows beyond the old shape are unseen, so chunks can enter one by one
            self.seal()
            keys = list(journal.files_in(self.staged))
            for last in (False, True):
                batch = [key for key in keys if _is_document(key) == last]
                journal.move_files(self.staged, self.target, batch, self.durable)
        else:
            draft.summarise({})
            try:
                self.swap_in()
            except OSError:
                draft.summarise({(): draft.old} if draft.old else {})
                raise


class S3Output(_DraftOutput):
    """S3 has no rename and no lock; docs/formats.md says what readers can see."""

    def __init__(self, draft: Draft, dry: bool) -> None:
        self._draft, self._published, self.dry = draft, False, dry
        options, top = draft.options, draft.top
        if options.resume or options.region is not None:
            raise ValueError("neither resume nor a region is supported on S3, which has no rename")
        draft.inspect()
        if draft.old and not (options.overwrite or options.append):
            raise exists_error(top.path)
        self._replacing = bool(draft.old and options.overwrite)
        if self._replacing and "/" not in top.path.removeprefix("s3://"):
            raise ValueError(f"cannot overwrite {top.path}: a whole bucket")
        self._staging = Location(top.path + _REPLACEMENT * self._replacing, top.options)
        self._in_place = bool(draft.old and options.append)
        if dry:
            return
        if not self._in_place and (keys := self._staging.listing()):
            if UNFINISHED not in keys:
                raise FileExistsError(f"{self._staging.path} holds other data, which is left alone")
            self._staging.clear()
        self._token = os.urandom(16).hex().encode()
        self._staging.put(UNFINISHED, self._token)
        self._temporary = TemporaryFolder()
        self.work_dir = Path(self._temporary.path)

    def add(
        self, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid = None
    ) -> Sink:
        return self._draft.add(self._staging, column, shape, dtype, grid)

    def reset(self) -> None:
        remove(self.work_dir)
        self.work_dir.mkdir()

    def _bring_in(self) -> None:
        draft, staging = self._draft, self._staging
        draft.check_unchanged()
        if staging.get(UNFINISHED) != self._token:
            raise Error(f"{draft.top.path} was taken over by another writer")
        self._published = True  # from here on a failure must leave the staged store alone
        draft.describe(staging)
        staging.put(UNFINISHED, None)
        if self._replacing:
            try:
                self._replace()
            except OSError as error:
                raise OSError(f"{error}; the new store is complete at {staging.path}") from None
            staging.clear()

    def _replace(self) -> None:
        draft, top = self._draft, self._draft.top
        draft.summarise({})
        top.put(UNFINISHED, b"")
        old = [key for key in top.listing() if key != UNFINISHED]
        for key in sorted(filter(_is_document, old), key=len):  # readers now fail, and mix nothing
            top.put(key, None)
        new = [key for key in self._staging.listing() if not _is_document(key)]
        for key in set(old) - set(new):
            top.put(key, None)
        for key in new:
            top.put(key, self._staging.get(key))
        draft.describe(top)
        top.put(UNFINISHED, None)

    def close(self) -> None:
        if self.dry:
            return
        self._temporary.close()
        if self._published:
            return
        self._published = True
        try:
            if self._staging.get(UNFINISHED) != self._token:
                return
            if self._in_place:
                self._staging.put(UNFINISHED, None)
            else:
                self._staging.clear()
        except OSError:
            pass  # it must not hide the write's own failure; the next writer clears what is left


def _is_document(key: str) -> bool:
    return key.rpartition("/")[2] in (*metadata.KEYS, ".zmetadata")


def create_output(path: str, options: WriteOptions, dry: bool) -> Output:
    draft = (ImageDraft if is_pyramid(path, options) else Draft)(path, options)
    return S3Output(draft, dry) if draft.root.remote else FolderOutput(draft, dry)

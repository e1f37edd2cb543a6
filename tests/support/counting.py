"""Counts what a job reads, decodes and stages."""

import os

import ooc
from ooc.storage.chunks.reading import ChunkedSource
from ooc.storage.formats import open_store
from ooc.storage.protocols import Source
from ooc.storage.scratch import Scratch


class Counted(Source):
    """A stored array that counts the rows read from it, in whichever process they are read."""

    def __init__(self, values, path, chunklen=10):
        ooc.asarray(values).save(path, chunklen=chunklen)
        self.inner, self.log = open_store(str(path), None), f"{path}.reads"
        self.name, self.shape, self.dtype = self.inner.name, values.shape, values.dtype
        self.attrs, self.chunklen = {}, chunklen
        self.forget()

    @property
    def array(self):
        return ooc.api.opening.from_store(self)

    @property
    def rows_read(self):
        return os.path.getsize(self.log)

    def forget(self):
        open(self.log, "wb").close()

    def read(self, start, stop, out):
        with open(self.log, "ab") as log:
            log.write(bytes(stop - start))
        self.inner.read(start, stop, out)

    def check(self):
        self.inner.check()

    def fingerprint(self):
        return self.inner.fingerprint()


class Counts:
    def __init__(self, monkeypatch):
        self.decodes, self.temp_bytes = [], []
        read, open_scratch = ChunkedSource._read_chunk, Scratch.open

        def counted_read(source, files, buffers, index, *others):
            self.decodes.append((source.name, index))
            return read(source, files, buffers, index, *others)

        def counted_open(scratch, *arguments):
            self.temp_bytes.append(scratch.nbytes)
            return open_scratch(scratch, *arguments)

        monkeypatch.setattr(ChunkedSource, "_read_chunk", counted_read)
        monkeypatch.setattr(Scratch, "open", counted_open)

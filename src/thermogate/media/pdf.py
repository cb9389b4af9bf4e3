"""The pages of a PDF, drawn by PDFium. Only the renderer's process imports this."""

import contextlib
import io
import re
from typing import IO

import pypdfium2
import pypdfium2.raw as pdfium

from thermogate.contracts.errors import InvalidInputError
from thermogate.contracts.rasters import Raster, ppm_header
from thermogate.task import Limits

_TAIL_BYTES = 1024
_WHITE = re.compile(rb"\xff*+")
_THREE_BYTES = pdfium.FPDFBitmap_BGR  # With the byte order reversed, its rows are a PPM's.


class PdfDocument:
    """Opens the file again for each page, since PDFium keeps all that it has read until closed."""

    def __init__(self, stream: IO[bytes], limits: Limits) -> None:
        self._stream = stream
        self._limits = limits
        with self._open() as pdf:
            if pdf.get_formtype() == pdfium.FORMTYPE_XFA_FULL:
                raise InvalidInputError(
                    "the PDF is a dynamic XFA form, which has no pages of its own; print it to a "
                    "new PDF from Adobe Reader"
                )
            # PDFium repairs what it can, and would draw the pages that are missing as blank.
            if not pdfium.FPDF_DocumentHasValidCrossReferenceTable(pdf) and self._lacks_end():
                raise InvalidInputError("the PDF is damaged: it is truncated")
            self.page_count = len(pdf)

    def render(self, page: int) -> Raster:
        """Draw a page `max_edge` long, with its form fields and annotations."""
        with self._open() as pdf:
            pdf.init_forms()
            sheet = pdf[page - 1]
            # A little under, because the size in pixels is rounded up.
            scale = (self._limits.max_edge - 0.01) / max(sheet.get_size())
            bitmap = sheet.render(scale, force_bitmap_format=_THREE_BYTES, rev_byteorder=True)
            size = bitmap.width, bitmap.height
            with contextlib.closing(bitmap):
                raster = Raster(b"".join([ppm_header(size), bitmap.buffer]), *size)
            # PDFium leaves out a picture that it can't decode, so a damaged scan comes out blank.
            if _is_blank(raster) and _has_broken_picture(sheet):
                raise InvalidInputError("the page is damaged: its picture can't be decoded")
            return raster

    def _open(self) -> pypdfium2.PdfDocument:
        try:
            return pypdfium2.PdfDocument(self._stream)
        except pypdfium2.PdfiumError as error:
            if error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
                cause = "the PDF is encrypted; save a copy without its password"
            elif self._lacks_end():
                cause = "the PDF is damaged: it is truncated"
            else:
                cause = "the PDF is damaged, or has no pages"
            raise InvalidInputError(cause) from None

    def _lacks_end(self) -> bool:
        size = self._stream.seek(0, io.SEEK_END)
        self._stream.seek(max(0, size - _TAIL_BYTES))
        return b"%%EOF" not in self._stream.read()


def _is_blank(raster: Raster) -> bool:
    return _WHITE.fullmatch(raster.rows) is not None


def _has_broken_picture(sheet: pypdfium2.PdfPage) -> bool:
    pictures = sheet.get_objects([pdfium.FPDF_PAGEOBJ_IMAGE])
    return any(not picture.get_metadata().bits_per_pixel for picture in pictures)

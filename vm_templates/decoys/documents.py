"""Writers of text, Office, PDF and zip decoys. Each aims at a size and comes near it."""

import io
import zipfile
import zlib
from random import Random

from vm_templates.decoys import media, prose

_XML = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\r\n'
_SCHEMAS = "http://schemas.openxmlformats.org"
_RELATIONS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_SCAN_ABOVE = 20_000  # larger PDFs are mostly a scanned page


def txt(rng: Random, size: int) -> bytes:
    return ("\r\n\r\n".join(prose.paragraphs(rng, size)) + "\r\n").encode()


def csv(rng: Random, size: int) -> bytes:
    rows = [prose.HEADINGS, *prose.ledger(rng, max(size // 42, 2))]
    return "".join(",".join(map(str, row)) + "\r\n" for row in rows).encode()


def archive(rng: Random, size: int) -> bytes:
    members = {"notes.txt": txt(rng, min(size, 4000)), "figures.csv": csv(rng, min(size, 4000))}
    if size > 4000:
        members["scan.jpg"] = media.jpg(rng, size - 2000)
    return _zip(members)


def docx(rng: Random, size: int) -> bytes:
    body = "".join(
        f'<w:p w:rsidR="00{rng.getrandbits(24):06X}"><w:r><w:t>{text}</w:t></w:r></w:p>'
        for text in prose.paragraphs(rng, size * 5)
    )
    namespace = f"{_SCHEMAS}/wordprocessingml/2006/main"
    document = f'<w:document xmlns:w="{namespace}"><w:body>{body}<w:sectPr/></w:body></w:document>'
    return _office({"word/document.xml": ("wordprocessingml.document.main", document)}, {})


def xlsx(rng: Random, size: int) -> bytes:
    def cell(place: str, value: object) -> str:
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c r="{place}"><v>{value}</v></c>'

    rows = "".join(
        f'<row r="{n}">{"".join(cell(f"{c}{n}", v) for c, v in zip("ABCDE", row, strict=True))}</row>'
        for n, row in enumerate([prose.HEADINGS, *prose.ledger(rng, max(size // 34, 5))], 1)
    )
    namespace = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
    sheets = '<sheets><sheet name="Ledger" sheetId="1" r:id="rId1"/></sheets>'
    parts = {
        "xl/workbook.xml": (
            "spreadsheetml.sheet.main",
            f'<workbook {namespace} xmlns:r="{_RELATIONS}">{sheets}</workbook>',
        ),
        "xl/worksheets/sheet1.xml": (
            "spreadsheetml.worksheet",
            f"<worksheet {namespace}><sheetData>{rows}</sheetData></worksheet>",
        ),
    }
    return _office(parts, {"xl/_rels/workbook.xml.rels": _relation("worksheet", "worksheets/sheet1.xml")})


def pdf(rng: Random, size: int) -> bytes:
    # Objects 1 to 3 are the catalogue, the page tree (filled in last) and the font.
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", b"", b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"]
    pages = []

    def add_page(drawing: str, resources: str) -> None:
        objects.append(_stream("/Filter/FlateDecode", zlib.compress(drawing.encode())))
        page = f"/Parent 2 0 R/MediaBox[0 0 595 842]/Contents {len(objects)} 0 R/Resources<<{resources}>>"
        objects.append(f"<</Type/Page{page}>>".encode())
        pages.append(f"{len(objects)} 0 R")

    for _ in range(2 if size > _SCAN_ABOVE else max(size // 1350, 1)):
        lines = "".join(f"({prose.sentence(rng)})'\n" for _ in range(48))
        add_page(f"BT /F1 9 Tf 15 TL 50 800 Td\n{lines}ET", "/Font<</F1 3 0 R>>")
    if size > _SCAN_ABOVE:
        width, height = media.photo_shape(size)
        image = f"/Subtype/Image/Width {width}/Height {height}/ColorSpace/DeviceRGB/BitsPerComponent 8"
        objects.append(_stream(f"/Type/XObject{image}/Filter/DCTDecode", media.jpg(rng, size)))
        add_page("q 500 0 0 375 48 400 cm /Scan Do Q", f"/XObject<</Scan {len(objects)} 0 R>>")
    objects[1] = f"<</Type/Pages/Count {len(pages)}/Kids[{' '.join(pages)}]>>".encode()

    out, table = bytearray(b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n"), "0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(out):010} 00000 n \n"
        out += b"%d 0 obj\n%b\nendobj\n" % (number, content)
    trailer = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(out)}\n%%EOF\n"
    return bytes(out) + f"xref\n0 {len(objects) + 1}\n{table}{trailer}".encode()


def _stream(keys: str, data: bytes) -> bytes:
    return b"<<%b/Length %d>>\nstream\n%b\nendstream" % (keys.encode(), len(data), data)


def _office(parts: dict[str, tuple[str, str]], relations: dict[str, str]) -> bytes:
    """An Office package of `parts` (name -> content type and XML), the first being the main one."""
    vendor = "application/vnd.openxmlformats"
    overrides = "".join(
        f'<Override PartName="/{name}" ContentType="{vendor}-officedocument.{kind}+xml"/>'
        for name, (kind, _) in parts.items()
    )
    members = {
        "[Content_Types].xml": (
            f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
            f'<Default Extension="rels" ContentType="{vendor}-package.relationships+xml"/>'
            f'<Default Extension="xml" ContentType="application/xml"/>{overrides}</Types>'
        ),
        "_rels/.rels": _relation("officeDocument", next(iter(parts))),
        **relations,
        **{name: xml for name, (_, xml) in parts.items()},
    }
    return _zip({name: (_XML + xml).encode() for name, xml in members.items()})


def _relation(kind: str, target: str) -> str:
    return (
        f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">'
        f'<Relationship Id="rId1" Type="{_RELATIONS}/{kind}" Target="{target}"/></Relationships>'
    )


def _zip(members: dict[str, bytes]) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as package:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)  # dated 1980, as Office dates its parts
            member.create_system = 0
            package.writestr(member, content, zipfile.ZIP_DEFLATED, 3)
    return out.getvalue()

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from files.writers import CUBE, envi, picture
from hsface.io import load_dataset, load_samples

SPECTRA = np.float32([[0.125, 0.25, 1234.5], [0.5, -0.75, 1.5], [1.125, 0.35, 2000]])
NAMES = ["Zoë", "Zoë", "José Núñez"]
ROWS = """label,group,400,410.5,1020
Zoë,mon,0.125,0.25,1234.5
Zoë,tue,0.5,-0.75,1.5
José Núñez,mon,1.125,0.35,2000
"""
COLUMNS = """wavelength,Zoë,Zoë,José Núñez
400,0.125,0.5,1.125
410.5,0.25,-0.75,0.35
1020,1234.5,1.5,2000
"""
MANIFEST = """path,label,group,x,y,width,height
Fotos/Zoë/0.png,Zoë,mon,1,2,4,6
Fotos/Zoë/1.png,Zoë,tue,5,6,9,9
Fotos/Zoë/2.png,José Núñez,mon,0,0,4.0,6.0
"""
FACES = [CUBE[0, 2:8, 1:5], CUBE[1, 6:, 5:], CUBE[2, :6, :4]]


def cells(change):
    """Apply `change` to the cells of each row."""
    return lambda text: "".join(
        ",".join(change(row.split(","))) + "\n" for row in text.splitlines()
    )


def german(text):
    return text.replace(",", ";").replace(".", ",").replace(",png", ".png")


SAVED = {
    "clean": str,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "UTF-16 with tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": german,
    "decimal commas and a title": lambda text: "Skin, left, 2024\nLab 2, Ulm, DE\n" + german(text),
    "thousands": lambda text: german(text).replace("1234", "1.234").replace("1020", "1 020"),
    "separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "title": lambda text: "Study of 2024,,,\nMeasured,2024,2025\nFile: a.csv\n,,,\n" + text,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,,,\n\n"),
    "capitals": lambda text: text[:5].upper() + text[5:].replace("label", "Label"),
    "decomposed accents": lambda text: text.replace("ë", "e\u0308"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "backslashes and case": lambda text: text.replace("Fotos/Zoë/", ".\\FOTOS\\zoë\\"),
    "header repeated": lambda text: text + text.splitlines()[0],
    "quotes": cells(lambda row: [f'"{cell}"' for cell in row]),
    "spaces": cells(lambda row: [f" {cell} " for cell in row]),
    "empty columns": cells(lambda row: ["", *row, "", ""]),
    "first column last": cells(lambda row: [*row[1:], row[0]]),
    "remarks": cells(lambda row: [*row, '"seen; fine, really"']),
}


def save(folder, text):
    for number in range(3):
        picture(folder / "Fotos" / "Zoë" / f"{number}.png", CUBE[number])
    (folder / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / "a.csv"


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("text", [ROWS, COLUMNS], ids=["rows", "columns"])
def test_spectra_as_people_save_them(tmp_path, text, saved):
    data = load_dataset(save(tmp_path, SAVED[saved](text)))
    assert_array_equal(data.images, SPECTRA)
    assert (data.labels.tolist(), data.wavelengths.tolist()) == (NAMES, [400, 410.5, 1020])
    assert data.groups.tolist() == ["mon", "tue", "mon"] if text is ROWS else data.groups is None


@pytest.mark.parametrize("saved", SAVED)
def test_a_manifest_as_people_save_it(tmp_path, saved):
    data = load_dataset(save(tmp_path, SAVED[saved](MANIFEST)))
    assert_array_equal(data.images, FACES)
    assert (data.labels.tolist(), data.groups.tolist()) == (NAMES, ["mon", "tue", "mon"])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(
    "name", ["É", "Müller", "O\u2019Neil", "Åsa Ørn", "ÑÁÉÍÓÚ", "=1+1", "<b>x</b>"]
)
def test_names_survive_their_encoding(tmp_path, name, encoding):
    path = save(tmp_path, f"label,400,410\n{name},1,2\n".encode(encoding))
    assert load_dataset(path).labels.tolist() == [name]


@pytest.mark.parametrize("name", ["Иван", "王伟", "محمد", "👩\u200d💻 ✅", "😀😀😀😀😀😀"])
def test_utf_8_is_never_taken_for_windows_text(tmp_path, name):
    assert load_dataset(save(tmp_path, f"label,400,410\n{name},1,2\n")).labels.tolist() == [name]


@pytest.mark.parametrize(
    ("text", "wavelengths"),
    [
        ("Subject ID,400 nm,410 nm\n7,1,2\n", [400, 410]),
        (",X400,X410,class\n0,1,2,7\n", [400, 410]),
        ("sample,0.4um,0.41um\n7,1,2\n7,1,2\n", [400, 410]),
        ("file,label,session2,400,410\na.asd,7,1,1,2\n", [400, 410]),
        ("wavelength,400,410\n7,1,2\n7,1,2\n", [400, 410]),
        ("label,band_1,band_2\n7,1,2\n", None),
        ("Wavelengths (nm),400,720\nlabel,400,410\n7,1,2\n", [400, 410]),
        ("Bands,2\nDate,today\nnm,7\n400,1\n410,2\n", [400, 410]),
        ("label,0,1\n7,1,2\n", None),
        ("Wavelength 7\n0.4 1\n0.41 2\n", [400, 410]),
        ("band,wavelength,fwhm,7\n1,400,5,1\n2,410,5,2\n", [400, 410]),
        ("No,wavelength,7\n1,400,1\n2,410,2\n", [400, 410]),
        ("wavelength,7\num,%\n0.4,1\n0.41,2\n", [400, 410]),
        ("Name,7,,8\nnm,R1,Mean,R1\n400,1,9,5\n410,2,9,5\n", [400, 410]),
    ],
)
def test_the_ways_to_name_bands(tmp_path, text, wavelengths):
    data = load_dataset(save(tmp_path, text))
    assert (data.images[0].tolist(), data.labels[0]) == ([1, 2], "7")
    assert_array_equal(data.wavelengths, wavelengths)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROWS.replace("0.35", "n/a"), r"line 4, column 4 \(410.5\), 'n/a' is not a number"),
        (ROWS.replace("0.35", "nan"), "line 4, .*not a finite number"),
        (ROWS.replace("0.35", ""), "line 4, .*missing"),
        (ROWS.replace("0.35", "0,35"), "line 4 has 6 cells, and the header 5"),
        (ROWS.replace("410.5", "41O"), "column 4 is headed '41O'"),
        (ROWS.replace("Zoë,tue", ",tue"), "line 3 has no label"),
        (ROWS.replace("Zoë,tue", "ZOË,tue"), "'Zoë' and 'ZOË' differ only in case"),
        (german(ROWS).replace("0,35", "0.35"), "line 4, .*decimal mark ','"),
        ('label,400,410\nann,"1,234",5\n', "1,234 may mark decimals or thousands"),
        ("label;400;410\nann;1.234;5\nbob;2.345;0,5\nx;1.5;1\n", "line 4, .*decimal mark"),
        (COLUMNS.replace("\n400", "\nn/a"), "line 2, column 1"),
        (COLUMNS.replace("Zoë,Zoë", "Zoë,"), "column 3 holds numbers, but lacks a name"),
        ("ann,0.1,0.2\nbob,0.3,0.4\n", "found no header"),
        ("", "found no header"),
        ("400,410\n1,2\n", "has no labels"),
        (MANIFEST.replace("1.png", "7.png"), r"line 3 names Fotos/Zoë/7\.png, but there is no"),
        (MANIFEST.replace("height", "depth"), "a face box needs the columns"),
        (MANIFEST.replace("5,6,9,9", "0.1,0.1,0.5,0.5"), "line 3, .*in pixels"),
        (MANIFEST.replace("5,6,9,9", "50,6,9,9"), r"outside .*1\.png, which is 12 x 9"),
        (
            "path,label\nFotos/Zoë/0.png,a\nFotos/Zoë/0.png,b\n",
            "lines 2 and 3 give 0.png different",
        ),
        ("path,label\nFotos/Zoë/0.png,Lee, Bob\n", "line 2 has 3 cells"),
        ("path,label\n", "lists no files"),
    ],
)
def test_an_unclear_table_is_explained(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        load_dataset(save(tmp_path, text))


def test_boxes_by_their_corners_and_a_file_listed_twice(tmp_path):
    row = "Fotos/Zoë/0.png,Zoë,1,2,5,8,9,12\n"
    data = load_dataset(save(tmp_path, "filename,name,x1,y1,x2,y2,width,height\n" + row * 2))
    assert_array_equal(data.images, FACES[:1])
    assert data.reasons == ("listed again on line 3, and read once",)


def test_decimal_commas_leave_the_text_alone(tmp_path):
    data = load_dataset(save(tmp_path, "label;400;410\nLee, B.;0,5;1,25\n"))
    assert (data.labels.tolist(), data.images.tolist()) == (["Lee, B."], [[0.5, 1.25]])


def test_a_label_may_be_a_word_that_headers_use(tmp_path):
    data = load_dataset(save(tmp_path, "class,400,410\ntarget,101,102\nband A,1,2\n"))
    assert data.labels.tolist() == ["target", "band A"]


def test_probes_need_no_labels(tmp_path):
    assert load_samples(save(tmp_path, "400,410\n1,2\n")).labels.tolist() == [""]
    assert_array_equal(load_samples(save(tmp_path, "path\nFotos/Zoë/1.png\n")).images, CUBE[1:2])


def test_references_for_spectra(tmp_path):
    (tmp_path / "white.csv").write_text("wavelength,panel,panel\n400,1,3\n410.5,4,4\n1020,8,8\n")
    np.save(tmp_path / "white.npy", [2, 4, 8])
    for name in ("white.csv", "white.npy"):
        data = load_dataset(save(tmp_path, ROWS), white=tmp_path / name)
        assert_array_equal(data.images, SPECTRA / [2, 4, 8])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label;400;410\nAnn;1.234;999\n", "point in 1.234 may mark"),
        ("s1,1200,1300\ns1,1210,1310\ns2,1500,1600\n", "line 1 is a sample"),
        ("subject,wavelength,R\n1,400,.1\n1,410,.2\n2,400,.3\n2,410,.4\n", "repeats itself"),
        ("wavelength,Ann,wavelength,Bob\n400,1,500,2\n410,1,510,2\n", "need the same bands"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_dataset(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "text",
    [
        "Wellenlänge (nm);Ann;Ann;B.1\n400;1;2;3\n410;4;5;6\n",
        "wavelength,Ann,Ann.1,B.1\n400,1,2,3\n410,4,5,6\n",
        "nm,Ann,nm,Ann,nm,B.1\n400,1,400,2,400,3\n410,4,410,5,410,6\n",
    ],
)
def test_columns_as_other_programs_head_them(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    data = load_dataset(tmp_path / "a.csv")
    assert data.labels.tolist() == ["Ann", "Ann", "B.1"]
    assert data.images.tolist() == [[1, 4], [2, 5], [3, 6]]


def test_a_manifest_says_which_columns_it_passed_over(tmp_path):
    envi(tmp_path / "a.hdr")
    text = "path,label,subject,width,bbox_x,bbox_y,bbox_w,bbox_h\na.hdr,happy,Ann,9,1,2,3,4\n"
    (tmp_path / "a.csv").write_text(text + text.splitlines()[1].replace("hdr", "raw"))
    data = load_dataset(tmp_path / "a.csv")
    assert_array_equal(data.images, [CUBE[:, 2:6, 1:4]])
    assert "'label'" in data.notes[0] and data.notes[1].endswith("left out: subject, width.")

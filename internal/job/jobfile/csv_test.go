package jobfile

import (
	"encoding/csv"
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/job/route"
)

var (
	putEach = Options{Route: route.Spec{Method: "PUT", Path: "/c/{id}"}}
	postAll = Options{Route: route.Spec{Method: "POST", Path: "/c"}}
)

func TestCSVAsSaved(t *testing.T) {
	const (
		first  = `"body":{"id":"007","name":"Zoë","size":"1,5"}}`
		second = `"body":{"id":"8","name":"5\" disk","size":""}}`
	)
	const clean = "id,name,size\n007,Zoë,\"1,5\"\n8,\"5\"\" disk\",\n"
	semicolons := "id;name;size\r\n007;Zoë;1,5\r\n8;5\" disk;"
	for _, file := range []string{
		clean, "\uFEFF" + clean, semicolons, "sep=;\r\n" + semicolons,
		strings.ReplaceAll(semicolons, ";", "\t"),
		strings.ReplaceAll(clean, "ë", "\xeb"),
		strings.ReplaceAll(clean, "\n", ",,\r"),
		strings.ReplaceAll(clean, "\n", "\n\n,,\n"),
		strings.TrimSuffix(clean, ",\n") + "\n",
		"Contacts\n" + clean, "Contacts;;\n;;\n" + semicolons, "Exported,today\nBy,me\n\n" + clean,
		clean + "\uFEFFid,name,size\n",
		"id , name , size\n007 , Zoë , \"1,5\"\n8 , 5\" disk , \n",
		",id,name,size\n0,007,Zoë,\"1,5\"\n1,8,5\" disk,\n",
	} {
		expect(t, "-", file, putEach, `{"method":"PUT","path":"/c/007",`+first, `{"method":"PUT","path":"/c/8",`+second)
		expect(t, "f.CSV", file, postAll, `{"method":"POST","path":"/c",`+first, `{"method":"POST","path":"/c",`+second)
	}
}

func TestCSVTemplates(t *testing.T) {
	o := Options{Route: route.Spec{Path: "/c/{contact_id}", Body: []byte(`{"n":"{Qty:json}","zip":"{zip}"}`)}}
	expect(t, "-", utf16("ZIP\t Contact ID \tqty\r\n01234\t a/b \t5\r\n"), o, `{"method":"POST","path":"/c/a%2Fb","body":{"n":5,"zip":"01234"}}`)
	expect(t, "-", "id\n1\na;b\n", Options{Route: route.Spec{Path: "/c/{id}"}}, `{"method":"GET","path":"/c/1"}`, `{"method":"GET","path":"/c/a%3Bb"}`)
}

func TestCSVOfJobs(t *testing.T) {
	expect(t, "-", "ID,Method,Path,query.page,headers.X-A,cost,body\n1,,/a,2,,,\n2,put,/b,,x,1.5,\"{\"\"n\"\": 1}\"\n,,/c,,,,hello\n,,/d,,,,{n}\n", Options{},
		`{"id":"1","method":"GET","path":"/a","query":{"page":"2"}}`,
		`{"id":"2","method":"PUT","path":"/b","headers":{"X-A":"x"},"body":{"n":1},"cost":{"cost":2}}`,
		`{"method":"POST","path":"/c","body":"hello"}`,
		"-:5: body: the cell starts like JSON")
	expect(t, "-", "path,tenant\n/a,07\n", Options{Route: route.Spec{Method: "POST", Key: "{tenant}"}},
		`{"key":"07","method":"POST","path":"/a","body":{"tenant":"07"}}`)
}

func TestCSVRefusals(t *testing.T) {
	for _, tt := range []struct {
		file string
		o    Options
		want string
	}{
		{"name,city\nAnn,Cork\n", Options{}, `f:1: no column is named "path" among ["name" "city"]; add one, or give a template`},
		{"Title\nids;name\n1;Ann\n", putEach, `f:2: no column is named "id" among ["ids" "name"]; the nearest is "ids"`},
		{"path,methd\n/a,POST\n", Options{}, `f:1: methd: unknown column; did you mean "method"?`},
		{"id,id\n1,2\n", putEach, `f:1: two columns are named "id"`},
		{"id,a,a\n1,2,3\n", putEach, `f:2: two columns are named "a"`},
		{"id,name\n1,Smith, Ann\n", putEach, `f:2: cell 3, " Ann", has no column name`},
		{"id,name\n1,\"Ann\n2,Bob\n", putEach, "f:2: a quote opens here and is never closed"},
		{"id,name\n1,\"Ann\"s\n", putEach, "f:2: text follows a cell's closing quote"},
		{"id,name\n,Ann\n", putEach, "f:2: path: {id} is empty"},
		{"id,name\n1.23457E+11,Ann\n", putEach, "f:2: id: 1.23457E+11 is a number that a spreadsheet has rounded"},
		{"id,name\nEnd of report\n", putEach, "f:2: the row is one cell"},
		{"id,name,due\nTotal,,12.50\n", putEach, "f:2: this looks like a row of totals"},
		{"id,weight\n,(kg)\n", postAll, "f:2: this looks like a row of units"},
		{"Sorted by,id\nid,a,b\n", putEach, "f:1: either this line or line 2 could be the header"},
		{"a,b;c\nd,e;f\n", postAll, "f:1: either ',' or ';' could separate"},
		{"1,Ann\n2,Bob\n", postAll, `f:1: "1" looks like data`},
		{"name\nSmith, Ann\nJones, Bob\n", postAll, "f:2: this could be the header"},
		{"id,city\n1,\xcc\xee\xf1\xea\xe2\xe0\n", putEach, "f:2: byte 0xEA is not UTF-8 and does not read as Windows-1252"},
		{"PK\x03\x04", putEach, "f:1: this is a workbook"},
		{strings.Repeat("\n", sampleSize) + "path\n/a\n", Options{}, "f: there is no header"},
		{"path\n", Options{HeaderLine: 3}, "f:3: --header-line"},
		{"path\n", Options{Encoding: "x"}, `f: --encoding "x"`},
		{"path\n", Options{Delimiter: "ab"}, "f: --delimiter"},
		{"path\n", Options{Format: "xml"}, "f: --format"},
	} {
		expect(t, "f", tt.file, tt.o, tt.want)
	}
}

func TestOptionsSettleDoubt(t *testing.T) {
	o := Options{Route: postAll.Route, Format: "csv", Delimiter: ";", Encoding: "windows-1251", HeaderLine: 2}
	expect(t, "f.json", "x;y\na,b;2024\n\xcc\xee\xf1\xea\xe2\xe0;1\nTotal;1\n", o,
		`{"method":"POST","path":"/c","body":{"a,b":"Москва","2024":"1"}}`, `{"method":"POST","path":"/c","body":{"a,b":"Total"`)
}

func TestCellsSurviveAnotherWriter(t *testing.T) {
	cell := rapid.StringOf(rapid.RuneFrom([]rune("0a,;\t|\"\n\\{é ")))
	rapid.Check(t, func(t *rapid.T) {
		want := map[string]string{"id": "01", "a": cell.Draw(t, "a"), "b": cell.Draw(t, "b")}
		var file strings.Builder
		w := csv.NewWriter(&file)
		w.Comma = rapid.SampledFrom([]rune(",;\t|")).Draw(t, "delimiter")
		w.UseCRLF = rapid.Bool().Draw(t, "crlf")
		if err := w.WriteAll([][]string{{"a", "id", "b"}, {want["a"], want["id"], want["b"]}}); err != nil {
			t.Fatal(err)
		}
		var got struct{ Body map[string]string }
		jobs := read("f.csv", file.String(), putEach)
		if len(jobs) != 1 || json.Unmarshal([]byte(jobs[0]), &got) != nil || !maps.Equal(got.Body, want) {
			t.Fatalf("%q gave %s", file.String(), jobs)
		}
	})
}

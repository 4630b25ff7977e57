package jobfile

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/job/route"
)

// outcome returns a file's first error or, if it has none, its jobs' bodies.
func outcome(file string, o Options) string {
	var bodies []string
	for entry, err := range Read("f", strings.NewReader(file), o) {
		if err != nil {
			return err.Error()
		}
		bodies = append(bodies, string(entry.Job.Body))
	}
	return strings.Join(bodies, " ")
}

func expectOutcomes(t *testing.T, o Options, wantByFile map[string]string) {
	t.Helper()
	for file, want := range wantByFile {
		got := outcome(file, o)
		if got != want && (!strings.HasPrefix(want, "f:") || !strings.HasPrefix(got, want)) {
			t.Errorf("%q\n got %s\nwant %s", file, got, want)
		}
	}
}

// joinedCells makes a body that shows a row's cells.
var joinedCells = Options{Route: route.Spec{Path: "/c/{id}", Body: []byte(`"{id}|{a}|{b}"`)}}

func TestShortRows(t *testing.T) {
	expectOutcomes(t, joinedCells, map[string]string{
		"id,a,b,c\n1,p,q,r\n2,s":                 "f:3: the file ends in a row with 2 of 4 cells",
		"id;a;b;c\r\n1;p;q;\r\n2;s;":             "f:3: the file ends in a row with 3 of 4 cells",
		"id,a,b,c\n1,\"p\"":                      "f:2: the file ends in a row with 2 of 4 cells",
		"id,a,b,c\n1,p,q,r\n2":                   "f:3: the row is one cell",
		"id,a,b,c\n1,p,q,\"r":                    "f:2: a quote opens here and is never closed",
		"id,a,b,c\n1,p\nP,q,r\n2,s,t,u\n":        "f:2: this row and line 3 look like one row broken in two",
		"id,a,b,c\n1,p,q,r\n2,s,t\n\nT,u":        "f:3: this row and line 5 look like one row broken in two",
		"id,a,b,c\n1,p\nq,r\n2,s,t,u\n":          "f:2: this row and line 3 look like one row broken in two",
		"id,a,b,c\n1,p,q,r\n2,s\n":               "1|p|q 2|s|",
		"id,a,b,c\n1,p\n2,s,t,u\n3,v":            "1|p| 2|s|t 3|v|",
		"id,a,b,c\n1,p\n2,s\n":                   "f:2: this row and line 3 look like one row broken in two",
		"id,a,b,c\n1,p\n2,s,t,u\n3,v,w\n":        "1|p| 2|s|t 3|v|w",
		"id,a,b,c\n1,p\n2,s,t\n3,u,v,w\n4,x,y\n": "1|p| 2|s|t 3|u|v 4|x|y",
		"id,a,b,,\n1,p,q,,\n2,s,t":               "1|p|q 2|s|t",
	})
}

func TestJoinedExports(t *testing.T) {
	const (
		first   = "id,a,b\n1,p,q\n"
		differs = "f:3: this is a second header"
		perhaps = "f:3: this looks like a second header"
	)
	expectOutcomes(t, joinedCells, map[string]string{
		first + "\uFEFFID,A,B\n2,r,s\n":                 "1|p|q 2|r|s",
		first + "\"id\",\"a\",\"b\",,\n2,r,s,,\n":       "1|p|q 2|r|s",
		first + "id, a, b\n2, r, s\n":                   "1|p|q 2|r|s",
		first + "2,,\nid,a,b\n3,r,s\n":                  "1|p|q 2|| 3|r|s",
		first + "2,w;id;a;b;x,s\n":                      "1|p|q 2|w;id;a;b;x|s",
		first + "2,b,a\nx,a,y\n":                        "1|p|q 2|b|a x|a|y",
		first + "\uFEFFB,Id,A\nr,2,s\n":                 differs,
		first + "id,b\n2,s\n":                           differs,
		first + "id,a,z\n2,r,s\n":                       perhaps,
		first + "id,y,z\n2,r,s\n":                       perhaps,
		first + "id,z,a,b\n2,r,s,t\n":                   "f:1: either this line or line 3 could be the header",
		first + "id;z;a;b\n2;r;s;t\n":                   "f:1: either this line or line 3 could be the header",
		first + "id;a;b\n2;r;s\n":                       "f:3: the row is one cell",
		first + "April,,\n\nid,a,b\n2,r,s\n":            "f:3: this looks like the title above the repeated header on line 5",
		"By,me\n\n" + first + "By,you\nid,a,b\n2,r,s\n": "f:5: this looks like the title",
		"id,a\n1,p\nid,a,b\n2,r,s\n":                    "f:1: this looks like the header of another export",
		"id,a,b\n1,p,q\uFEFFid,a,b\n2,r,s\n":            "f:2: cell 4",
	})
	expectOutcomes(t, putEach, map[string]string{"id\n1\nID\n2\n": perhaps})

	literal := joinedCells
	literal.HeaderLine = 1
	expectOutcomes(t, literal, map[string]string{
		first + "id,a,z\n":            "1|p|q id|a|z",
		first + "b,a,id\nr,s,2\n":     differs,
		first + "id,z,a,b\n2,r,s,t\n": differs,
	})
}

func TestTextFormulas(t *testing.T) {
	expectOutcomes(t, joinedCells, map[string]string{
		"id,a,b\n=\"007\",=\"x,y\",=\"\"":                    "007|x,y|",
		"id;a;b\r\n\"=\"\"007\"\"\";=\"x;\"\"y\";=\"1\"\r\n": `007|x;"y|1`,
		"=\"id\"\t=\"a\"\t=\"b\"\n=\"01\"\tp\tq\n":           "01|p|q",
		"id, a, b\n1, =\"02\" , q\n":                         "1|02|q",
		"id,a,b\n1,=A1&B1,=SUM(A1)\n2,=,a=\"b\"\n":           `1|=A1&B1|=SUM(A1) 2|=|a="b"`,
		"id,a,b\n=T(\"01\"),\"=\"\"02\"\" \",=(\"03\")\n":    "01|02|03",
		"id,a,b\n=\"001\"&\"23\",p,q\n":                      "f:2: cell 1, ",
		"id,a,b\n1,\"=\"\"x\"\"&\"\"y\"\"\",q\n":             "f:2: cell 2, ",
		"id,a,b\n1,=\"open,q\n2,p,5\"\n":                     "f:2: cell 2, ",
		"id,a,b\n1,p,=007\n":                                 "f:2: cell 3, ",
		"id,a,b\n=UPPER(A1),p,q\n":                           "f:2: cell 1, ",
		"id,a,b\n1,p,q\n2,r,=\"00":                           "f:3: the file ends inside the formula",
		"id,a,b\n1,=\"=\"\"x\"\"\",q\n":                      `1|="x"|q`,
		"id,a,b\n#N/A,p,q\n":                                 "f:2: id: #N/A is a spreadsheet's error",
	})
}

func TestCutJSON(t *testing.T) {
	expectOutcomes(t, putEach, map[string]string{
		"{\"id\":1}\n{\"id\":2,\"a\":\"x":   "f:2: invalid JSON",
		"{\"id\":1}\n{\"id\":2\n{\"id\":3}": "f:2: invalid JSON",
		"[{\"id\":1},\n{\"id\":2}":          "f:1: the array that starts here has no closing ]",
	})
}

func TestBatchFilesGoWithTheTemplatesThatTheRefusalGives(t *testing.T) {
	const file = `{"custom_id":"r-1","method":"POST","url":"/v1/embeddings","body":{"input":"x"}}`
	expect(t, "f", file, Options{}, "f:1: custom_id: unknown field; this looks like OpenAI's batch format")
	expect(t, "f", file, Options{Route: route.Spec{ID: "{custom_id}", Path: "/embeddings", Body: []byte(`"{body}"`)}},
		`{"id":"r-1","method":"POST","path":"/embeddings","body":{"input":"x"}}`)
}

func TestBrokenRowsDoNotHideEachOther(t *testing.T) {
	const broken = "this row and line"
	expectOutcomes(t, joinedCells, map[string]string{
		"id,a,b,c\n1,p,Flat 1\nHigh St,P\n2,q,Flat 2\nLow St,L\n3,r,s,t\n": "f:2: " + broken,
		"id,a,b,c\n1,p,Flat 1\nHigh St,P\n2,q,r,s\n3,t":                    "f:2: " + broken,
		"id,a,b,c\n1,p,1,2\n2,q\n5,9.5\n":                                  "f:3: " + broken,
		"id,a,b,c\na1,p,q,r\nb2,s\nRome,y\n":                               "f:3: " + broken,
		"id,a,b\n1,Ann\nLee,q\n":                                           "f:2: " + broken,
		"id,a,b\n1,p,q\n2,r\nid,a,b\n3,s,t\n":                              "f:3: an export ends in a row with 2 of 3 cells",
		"id,a,b\n1,p,hello\nworld, again\n2,q,r\n":                         "f:3: this short row starts unlike the others",
		"id,a,b\n1,p,hello\nworld, again\n":                                "f:3: this short row starts unlike the others",

		"id,a,b\n1,p\n2,q\n":                 "1|p| 2|q|",
		"id,a,b\nann,p\nbob,q\ncy,r,s\n":     "ann|p| bob|q| cy|r|s",
		"id,a,b,c\n1,p\n2,q\n3,r\n4,s\n":     "1|p| 2|q| 3|r| 4|s|",
		"id,a,b\n1,p\n2,q,r\n3,s\nid,a,b\n":  "1|p| 2|q|r 3|s|",
		"id,a,b\n1,p,q\nmisc,r\nother,s,t\n": "1|p|q misc|r| other|s|t",
	})
	expectOutcomes(t, Options{}, map[string]string{"method,path,body\nGET,/a\nGET,/b\nPOST,/c,{}\n": "  {}"})
}

// firstCells makes a body of each row's id.
var firstCells = Options{Route: route.Spec{Path: "/c/{id}", Body: []byte(`"#{id}"`)}}

func TestSecondHeadersThatShareSomeNames(t *testing.T) {
	const (
		differs = "f:3: this is a second header"
		perhaps = "f:3: this looks like a second header"
	)
	expectOutcomes(t, firstCells, map[string]string{
		"id,name,city\nA1,Ann,P\nid,email,phone\nB2,b@x.org,555\n":                   perhaps,
		"id,first_name,last_name\nA1,Ann,Lee\nID,LastName,FirstName\nB2,Stone,Bob\n": differs,
		"id,name,2023\n1,A,6\nid,name,2024\n2,B,8\n":                                 differs,
		"id,2023,2024\nA1,5,6\nid,2024,2025\nB2,7,8\n":                               perhaps,
		"id,name,city\n1,Ann,P\nemail,id,phone\nb@x.org,2,555\n":                     perhaps,
		"id,name,city\nA1,Ann,P\nref,city,name\nB2,R,Bob\n":                          perhaps,
		"id,name,city\nA1,Ann,P\nref,name,city\nB2,Bob,R\n":                          perhaps,
		"id,name\nA1,Ann\nname,id\nBob,B2\n":                                         perhaps,
	})
}

func TestRowsThatOnlyResembleHeadersAndTitles(t *testing.T) {
	expectOutcomes(t, firstCells, map[string]string{
		"id,note\nA1,x\nB2,y\nC3,\nid,note\nD4,y\n":                                   "#A1 #B2 #C3 #D4",
		"id,note\nann,x\nbob,\nid,note\ncy,y\n":                                       "#ann #bob #cy",
		"id,name\nIA,Iowa\nID,Idaho\n":                                                "#IA #ID",
		"id,a,b\nCAP-02,p,q\nMUG-RED,r\nPEN-3,s,t\n":                                  "#CAP-02 #MUG-RED #PEN-3",
		"id,read,write\nann,read,write\ncode,read,write\n":                            "#ann #code",
		"id,read,write\nann,read,write\n":                                             "#ann",
		"id,type,required\nemail,text,required\ntype,select,required\n":               "#email #type",
		"id,email,phone,first,second\nAnn,a@x.org,5,email,phone\nBob,,,email,phone\n": "#Ann #Bob",
		"id,paid,note\nA1,2024-01-01,x\nA2,paid,x\n":                                  "#A1 #A2",
		"id,label\nemail,Email\nid,ID\n":                                              "#email #id",
		"Account,Date\nMain,2024-01-01\n\nid,account,date,amount\n1,Main,2024,5\n":    "#1",
	})
	literal := firstCells
	literal.HeaderLine = 1
	expectOutcomes(t, literal, map[string]string{
		"id,value\ncolor,red\nvalue,id\n": "#color #value",
		"id,a\n=\"0\"&\"1\",p\n":          `#="0"&"1"`,
		"id,a\n1,=\"0":                    "f:2: the file ends inside the formula",
	})
}

func TestAColumnNamedWithASuffixWins(t *testing.T) {
	o := Options{Route: route.Spec{Path: "/x/{a:path}"}}
	expect(t, "f", "a,a:path\nb/c,d/e\n", o, `{"method":"GET","path":"/x/d%2Fe"}`)
	expect(t, "f", "a:path\nd/e\n", o, `{"method":"GET","path":"/x/d%2Fe"}`)
	expect(t, "f", "A\nb/c\n", o, `{"method":"GET","path":"/x/b/c"}`)
}

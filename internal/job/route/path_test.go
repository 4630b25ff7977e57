package route

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/job"
)

func TestValuesThatHoldAPathOrAQuery(t *testing.T) {
	const choose = "write {v:path} to keep its slashes and query, or {v:segment} to escape them"
	for _, tt := range []struct{ template, value, path, refusal string }{
		{"{v}", "/contacts/7", "", choose},
		{"{v}", "contacts/7", "", choose},
		{"{v}", "contacts?page=2", "", choose},
		{"{v}/notes", "/contacts/7", "", choose},
		{"/{v}", "/contacts/7", "", choose},
		{"/{v}", "contacts/7", "", choose},
		{"/{v}", "https://api.test/contacts/7", "", "a job cannot choose the host"},
		{"/v2/{v}", "/contacts/7", "", choose},
		{"/v2{v}", "/contacts/7", "", choose},
		{"/contacts{v}", "?page=2", "", choose},
		{"/search?{v}", "a=1&b=2", "", choose},
		{"/search?x=1&{v}&y=2", "a=1", "", choose},
		{"{v}", "https://api.test/contacts/7", "", "a job cannot choose the host"},

		{"{v}", "a b", "a%20b", ""},
		{"/{v}/issues", "group/project", "/group%2Fproject/issues", ""},
		{"/sites/{v}", "https://site.test/", "/sites/https%3A%2F%2Fsite.test%2F", ""},
		{"/Folder('{v}')", "/sites/a", "/Folder('%2Fsites%2Fa')", ""},
		{"/files/path:{v}", "/sites/a", "/files/path:%2Fsites%2Fa", ""},
		{"/files/{v}", "/a/b", "/files/%2Fa%2Fb", ""},
		{"/search?next={v}", "/a?b=1", "/search?next=%2Fa%3Fb%3D1", ""},
		{"/search?{v}=1", "a=b", "/search?a%3Db=1", ""},
		{"{v:segment}", "a/b", "a%2Fb", ""},

		{"{v:path}", "/contacts/7?full=1", "/contacts/7?full=1", ""},
		{"/search?{v:path}", "a=1&b=2", "/search?a=1&b=2", ""},
		{"/files/{v:path}", "", "", "is empty"},
		{"/files/{v:path}", "a/../../b", "", "must stay under"},
		{"{v:path}", "//other.test/a", "", "a job cannot choose the host"},
		{"{v:path}", "https://other.test/a", "", "a job cannot choose the host"},
	} {
		event := append(job.AppendString([]byte(`{"v":`), tt.value), '}')
		r, err := CompileForFile(Spec{Path: tt.template})
		if err != nil {
			t.Fatal(err)
		}
		j, err := r.Job(event, ownType)
		if j.Path != tt.path || (err == nil) != (tt.refusal == "") || err != nil && !strings.Contains(err.Error(), tt.refusal) {
			t.Errorf("%+v: got %q, %v", tt, j.Path, err)
		}
	}
}

func TestAPlaceholderAfterAWholePathKeepsToItsPlace(t *testing.T) {
	j, err := compile(t, Spec{Path: "{base:path}/{id}"}).Job([]byte(`{"base":"/a/b","id":"c/d"}`), ownType)
	if err != nil || j.Path != "/a/b/c%2Fd" {
		t.Errorf("got %q, %v", j.Path, err)
	}
}

func TestARouteEscapesWhatMayBeOneValue(t *testing.T) {
	for _, tt := range []struct{ template, value, path string }{
		{"{v}", "10.1000/182", "10.1000%2F182"},
		{"/{v}", "group/project", "/group%2Fproject"},
		{"/{v}", "https://site.test/", "/https%3A%2F%2Fsite.test%2F"},
		{"/v2/{v}", "/a", "/v2/%2Fa"},
		{"{v}", "/contacts/7", ""},
		{"/v2{v}", "/contacts/7", ""},
	} {
		j, err := compile(t, Spec{Path: tt.template}).Job([]byte(`{"v":"`+tt.value+`"}`), ownType)
		if j.Path != tt.path || (err != nil) != (tt.path == "") {
			t.Errorf("%+v: got %q, %v", tt, j.Path, err)
		}
	}
}

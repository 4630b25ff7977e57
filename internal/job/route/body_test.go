package route

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/job"
)

func sentAs(contentType string) func(*job.Job) string {
	return func(*job.Job) string { return contentType }
}

func TestTextIsEscapedForTheTypeThatIsSent(t *testing.T) {
	const event = `{"v":"a&b <\"c\">]]>","n":7,"plain":"Ann Lee","mail":"o'b=é@x.org","quote":"A\"B"}`
	for _, tt := range []struct{ contentType, template, want string }{
		{"Application/X-WWW-Form-Urlencoded; charset=utf-8", "n={n}&v={v}", "n=7&v=a%26b%20%3C%22c%22%3E%5D%5D%3E"},
		{"application/atom+xml", "x <v>{v}</v>", "x <v>a&amp;b &lt;&#34;c&#34;&gt;]]&gt;</v>"},
		{"text/xml", "<v><![CDATA[{v}]]></v><w a='{n}'>{v}</w>", `<v><![CDATA[a&b <"c">]]]]><![CDATA[>]]></v><w a='7'>a&amp;b &lt;&#34;c&#34;&gt;]]&gt;</w>`},
		{"application/merge-patch+json", `[{n}, "\"{v}"]`, `[7, "\"a&b <\"c\">]]>"]`},
		{"application/json", `[{n}, {v}]`, `body: {v} is "a&b <\"c\">]]>", which would change the JSON around it; put the placeholder in quotes`},
		{job.FormType, "e={mail}&n={plain}&{mail}=1", "e=o'b=é@x.org&n=Ann Lee&o%27b%3D%C3%A9%40x.org=1"},
		{job.FormType, `a=5"&payload={"text":"{quote}"}&b="{quote}"`, `a=5"&payload={"text":"A\"B"}&b="A"B"`},
		{job.FormType, `args=[null,"{quote}"]`, `args=[null,"A\"B"]`},
		{job.FormType, `payload=%5B%22{quote}%22%5D`, `payload=%5B%22A\"B%22%5D`},
		{job.FormType, `payload={"n": {quote} }`, `body: {quote} is "A\"B", which would change the JSON around it; put the placeholder in quotes`},
		{"text/html", `Hi {mail} <a b="{mail}" c='{mail}' d="{quote}">{quote}`, `Hi o'b=é@x.org <a b="o'b=é@x.org" c='o&#39;b=é@x.org' d="A&#34;B">A"B`},
		{"text/xml", "<v>{quote}</v>", "<v>A&#34;B</v>"},
		{"", "<v>{quote}</v>", "<v>A&#34;B</v>"},
		{job.FormType, `ids=[ "{quote}" ]`, `ids=[ "A\"B" ]`},
		{job.FormType, `text=Hi {} you wrote {quote}`, `text=Hi {} you wrote A"B`},
		{"text/plain", "<r>{quote}</r>", `<r>A&#34;B</r>`},
		{"application/x-qbxml", `<?xml version="1.0"?><r a="{quote}"/>`, `<?xml version="1.0"?><r a="A&#34;B"/>`},
		{"text/plain; charset=utf-8", "<@U1> {v}", `<@U1> a&b <"c">]]>`},
		{"application/graphql", `{ a(n: {n}, b: "{quote}", c: """{quote}""") }`, `{ a(n: 7, b: "A\"B", c: """A"B""") }`},
		{"text/plain", "v={v}", `v=a&b <"c">]]>`},
		{job.UnknownType, "Dear {v}", `Dear a&b <"c">]]>`},
		{job.UnknownType, "v={plain}", "v=Ann Lee"},
		{job.UnknownType, "v={v}", "body: {v} holds '&', which a form must escape, and the API's Content-Type is not known here; name it in the job's headers"},
	} {
		j, err := compile(t, Spec{Path: "/", Body: job.AppendString(nil, tt.template)}).Job([]byte(event), sentAs(tt.contentType))
		got := string(j.Body)
		if err != nil {
			got = err.Error()
		}
		if got != tt.want {
			t.Errorf("%s as %s:\n got %s\nwant %s", tt.template, tt.contentType, got, tt.want)
		}
	}
}

func TestTheTypeMayComeFromTheEvent(t *testing.T) {
	r := compile(t, Spec{Path: "/", Body: []byte(`"v={v}"`), Headers: map[string]string{"content-type": "{type}"}})
	j, err := r.Job([]byte(`{"v":"a&b","type":"`+job.FormType+`"}`), ownType)
	if err != nil || string(j.Body) != "v=a%26b" || j.Method != http.MethodPost {
		t.Errorf("got %s %s, %v", j.Method, j.Body, err)
	}
}

func TestATemplateCannotMultiplyItsEventWithoutBound(t *testing.T) {
	event := []byte(`{"v":"` + strings.Repeat("x", 1<<20) + `"}`)
	text := strings.Repeat("{v}", 100)
	for field, s := range map[string]Spec{
		"body":     {Path: "/", Body: []byte(`"` + text + `"`)},
		"metadata": {Path: "/", Metadata: []byte(`[` + strings.Repeat(`["{.}"],`, 100) + `0]`)},
		"path":     {Path: "/" + text},
	} {
		_, err := compile(t, s).Job(event, ownType)
		if !errors.Is(err, job.ErrTooLarge) || !strings.HasPrefix(err.Error(), field+": too large: the template makes") {
			t.Errorf("%s: got %v", field, err)
		}
	}
}

func TestARoutesOwnTypeEscapesEveryValue(t *testing.T) {
	for contentType, want := range map[string]string{job.FormType: "v=O%27B%20c", "text/html": "v=O&#39;B c"} {
		r := compile(t, Spec{Path: "/", Body: []byte(`"v={v}"`), Headers: map[string]string{"content-type": contentType}})
		j, err := r.Job([]byte(`{"v":"O'B c"}`), ownType)
		if err != nil || string(j.Body) != want {
			t.Errorf("%s: got %s, %v", contentType, j.Body, err)
		}
	}
}

func TestAValueCannotRunIntoABlockStringsEnd(t *testing.T) {
	for _, text := range []string{`say "hi"`, `C:\dir\`} {
		if got, err := escapeForGraphQL(part{surroundings: surroundings{inBlockString: true}}, text); err == nil {
			t.Errorf("%s became %s", text, got)
		}
	}
}

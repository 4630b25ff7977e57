package job

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func mustURL(s string) *url.URL {
	u, err := url.Parse(s)
	if err != nil {
		panic(err)
	}
	return u
}

var ordinaryPaths = map[string]string{
	"/a":                 "/v2/a",
	"a/b/":               "/v2/a/b/",
	"/":                  "/v2/",
	"?a=1":               "/v2?a=1",
	"/my files/é":        "/v2/my%20files/%C3%A9",
	"/p/a%2Fb/x y":       "/v2/p/a%2Fb/x%20y",
	"/a..b/...":          "/v2/a..b/...",
	"/100%/c#":           "/v2/100%25/c%23",
	"docs:batchGet":      "/v2/docs:batchGet",
	"@example.com":       "/v2/@example.com",
	"/u/CORP%5Cann":      "/v2/u/CORP%5Cann",
	"/Items('a')[0]":     "/v2/Items('a')[0]",
	"/go/https://a.test": "/v2/go/https://a.test",
	"/s?q=a b&r=../%0A#": "/v2/s?q=a%20b&r=../%0A%23",
}

var leavingPaths = []string{
	"", " ", "https://example.com/", "HTTP:example.com", " //example.com", "//example.com", "/%2Fexample.com", "file:///a",
	"..", "../a", "/a/..", "/a/../../b", "/%2e%2E/a", "/.%2e/a", "/%252e%252e/a", "/a%2F..%2F..", "/%25%32%65./a", "/..?a", "/..#",
	`\a`, `/..\a`, "/..%5Ca", "/..;/a", "/..%3Bx/a", "/..%20/a", "/．．/a", "/%c0%ae%c0%ae/a", "/%u002e%u002e/a",
	"/a\r\nb", "/.\t./a", "/a%00", "/a%0d%0a", "/a?b\n", "/\xff", "/%2525252525252e",
}

func TestURL(t *testing.T) {
	for _, base := range []string{"https://api.test/v2", "https://api.test/v2/"} {
		for p, want := range ordinaryPaths {
			if strings.HasSuffix(base, "/") && p[0] == '?' {
				want = "/v2/" + p
			}
			if u, err := (&Job{Path: p}).URL(mustURL(base)); err != nil || u.String() != "https://api.test"+want {
				t.Errorf("%s + %q = %v, %v; want %s", base, p, u, err, want)
			}
		}
	}
	for _, p := range leavingPaths {
		j := Job{Path: p}
		if u, err := j.URL(mustURL("https://api.test/v2")); err == nil || j.Check() == nil {
			t.Errorf("%q was let through as %v", p, u)
		}
	}
}

func TestURLKeepsTheBaseQuery(t *testing.T) {
	base := mustURL("https://api.test/v2?token=secret")
	j := Job{Path: "/a?b=1", Query: []Param{{"c&", "x y+=&#"}}}
	if u, err := j.URL(base); err != nil || u.RawQuery != "token=secret&b=1&c%26=x%20y%2B%3D%26%23" {
		t.Errorf("got %v, %v", u, err)
	}
	if _, err := (&Job{Path: "/a?%74oken=x"}).URL(base); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("overriding the base's parameter: %v", err)
	}
}

func TestUnder(t *testing.T) {
	for target, want := range map[string]bool{
		"https://api.test/v2": true, "https://API.test:443/v2/a?b": true, "https://api.test/v2/a%2Fb": true,
		"https://api.test/v20": false, "https://api.test/": false, "http://api.test/v2": false, "https://api.test:8443/v2": false,
		"https://api.test.example/v2": false, "https://u@api.test/v2": false, "https://api.test/v2/%2e%2e/a": false,
	} {
		if got := Under(mustURL("https://api.test/v2/"), mustURL(target)); got != want {
			t.Errorf("Under(%s) = %v", target, got)
		}
	}
}

// staysUnder checks an accepted path with the standard library alone: as it is
// sent, and as servers that decode it up to three times would see it.
func staysUnder(t interface{ Fatalf(string, ...any) }, p string) {
	base := mustURL("https://api.test/v2")
	built, err := (&Job{Path: p}).URL(base)
	if err != nil {
		return
	}
	u, err := url.Parse(built.String())
	if err != nil || u.Host != base.Host || u.Fragment != "" || !Under(base, u) {
		t.Fatalf("%q became %v, %v", p, built, err)
	}
	seen := u.EscapedPath()
	for layer := 0; err == nil && layer <= 3; layer++ {
		if !strings.HasPrefix(path.Clean(strings.ReplaceAll(seen, `\`, "/"))+"/", "/v2/") {
			t.Fatalf("%q leaves as %q", p, seen)
		}
		seen, err = url.PathUnescape(seen)
	}
}

func TestNoAcceptedPathLeaves(t *testing.T) {
	piece := rapid.SampledFrom([]string{"/", "/", ".", "..", "%2e", "%2f", "%25", "%", "2e", "%5c", `\`, ";", "?", "#", "a", ":", "@", " "})
	rapid.Check(t, func(t *rapid.T) {
		for _, pieces := range rapid.SliceOfN(rapid.SliceOfN(piece, 1, 8), 20, 20).Draw(t, "paths") {
			staysUnder(t, strings.Join(pieces, ""))
		}
	})
}

func FuzzPath(f *testing.F) {
	for p := range ordinaryPaths {
		f.Add(p)
	}
	for _, p := range leavingPaths {
		f.Add(p)
	}
	f.Fuzz(func(t *testing.T, p string) { staysUnder(t, p) })
}

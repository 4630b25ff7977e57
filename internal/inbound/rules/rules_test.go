package rules_test

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/inbound"
	"github.com/sluice/sluice/internal/inbound/rules"
	"github.com/sluice/sluice/internal/testkit/gateclienttest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t *testing.T, path string, o rules.Options) *rules.Service {
	t.Helper()
	set, err := rules.Load(path)
	must(t, err)
	s, err := rules.New(set, o)
	must(t, err)
	return s
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// inline loads descriptors, written on one line, for the domain "d".
func inline(t *testing.T, descriptors string, o rules.Options) *rules.Service {
	t.Helper()
	return load(t, write(t, filepath.Join(t.TempDir(), "d.yaml"), "domain: d\ndescriptors: ["+descriptors+"]"), o)
}

func getCheck(h http.Handler, query string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/v1/check?"+query, nil))
	return w
}

const unlimited = 50

// admitted counts the 200s before the first 429, up to unlimited.
func admitted(t *testing.T, h http.Handler, query string) (n int) {
	t.Helper()
	for ; n < unlimited; n++ {
		if w := getCheck(h, query); w.Code == http.StatusTooManyRequests {
			break
		} else if w.Code != http.StatusOK {
			t.Fatalf("%s: %d %s", query, w.Code, w.Body)
		}
	}
	return n
}

func admits(t *testing.T, h http.Handler, query string, want int) {
	t.Helper()
	if got := admitted(t, h, query); got != want {
		t.Errorf("%s: %d admitted, want %d", query, got, want)
	}
}

func TestMatching(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := load(t, "testdata/shop.yaml", rules.Options{})
		for _, step := range []struct {
			pairs string
			want  int
		}{
			{"page=/about", 2}, {"page=/contact", 2}, {"page=", 2}, // a bare key counts each value apart
			{"page=/img/logo.png", 3},                      // the exact value, though it comes last
			{"page=/img/a.png", 4}, {"page=/img/b.png", 4}, // the first wildcard that matches
			{"page=/img/a.jpg", 5}, {"page=/img/b.jpg", 0}, // share_threshold
			{"page=/health", unlimited}, {"page=/status", unlimited}, {"page=/closed", 0},
			{"plan=007", 6}, {"plan=7", unlimited},
			{"plan=007&user=ann", 7}, {"plan=007&user=bob", 7},
			{"descriptor&user=ann&plan=007", unlimited},        // the order counts
			{"descriptor&plan=007&user=ann&more=1", unlimited}, // and the depth
			{"page=/img/logo.png&size=9", unlimited},           // no backtracking to the bare key
			{"page=/faq&size=9", 8},
			{"trial=x", unlimited},
			{"ip=2001:db8:1:2::1", 2}, {"ip=2001:db8:1:3::1", 0}, {"ip=2001:db8:2::1", 2}, {"ip=192.0.2.1", 2},
			{"domain=mail", 2},
		} {
			admits(t, s, "domain=shop&"+step.pairs, step.want)
		}
		admits(t, s, "domain=other&page=/about", unlimited)
		got := s.Counts()["shop.trial"]
		want := (inbound.Counts{Allowed: 2, Shadowed: unlimited - 2})
		if got != want {
			t.Errorf("shadow mode counted %+v", got)
		}
		counts := s.Counts()["shop.plan_007.user"]
		wantCounts := inbound.Counts{Allowed: 14, Refused: 2}
		if counts != wantCounts {
			t.Errorf("counted %+v", counts)
		}
	})
}

func TestEnvoysWindowsAreFixedAndAlignedToTheEpoch(t *testing.T) {
	for unit, seconds := range map[string]int64{"Second": 1, "minute": 60, "HOUR": 3600, "day": 86400, "week": 7 * 86400, "month": 30 * 86400, "year": 365 * 86400} {
		for _, amount := range []int{0, 1} {
			synctest.Test(t, func(t *testing.T) {
				s := inline(t, fmt.Sprintf("{key: k, rate_limit: {unit: %s, requests_per_unit: %d}}", unit, amount), rules.Options{})
				time.Sleep(12345 * time.Second)
				admits(t, s, "domain=d&k=v", amount)
				h := getCheck(s, "domain=d&k=v").Header()
				want := fmt.Sprint(seconds - time.Now().Unix()%seconds)
				if h.Get("Retry-After") != want || h.Get("X-RateLimit-Limit") != fmt.Sprint(amount) {
					t.Errorf("%d a %s: got %v, want a wait of %s", amount, unit, h, want)
				}
			})
		}
	}
}

func TestSeveralLimitsAndRefusalsThatSpendNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := inline(t, `{key: k, rate_limit: {unit: day, requests_per_unit: 7, limits: [{rate: 1/10s, burst: 3}]}},
  {key: soft, rate_limit: {limits: 10/90s, soft_percent: 20}}`, rules.Options{})
		for _, want := range []int{3, 3, 1, 0} {
			admits(t, s, "domain=d&k=v", want)
			admits(t, s, "domain=d&k=v", 0)
			time.Sleep(time.Minute)
		}
		admits(t, s, "domain=d&soft=v", 12)
	})
}

func TestReplacesAndQuotaMode(t *testing.T) {
	for name, c := range map[string]struct {
		a, b string
		want int
	}{
		"both bind":     {"rate_limit: {limits: 2/hour}", "rate_limit: {limits: 5/hour}", 2},
		"replaces":      {"rate_limit: {limits: 2/hour, name: x}", "rate_limit: {limits: 5/hour, replaces: [{name: x}]}", 5},
		"by unlimited":  {"rate_limit: {limits: 2/hour, name: x}", "rate_limit: {unlimited: true, replaces: [{name: x}]}", unlimited},
		"quota":         {"quota_mode: true, rate_limit: {limits: 2/hour}", "quota_mode: true, rate_limit: {limits: 5/hour}", 5},
		"quota and not": {"quota_mode: true, rate_limit: {limits: 2/hour}", "rate_limit: {limits: 5/hour}", 2},
	} {
		s := inline(t, "{key: a, "+c.a+"}, {key: b, "+c.b+"}", rules.Options{})
		got := 0
		for range unlimited {
			if s.Check(t.Context(), "d", rules.Descriptor{{Key: "a"}}, rules.Descriptor{{Key: "b"}}).Allowed {
				got++
			}
		}
		if got != c.want {
			t.Errorf("%s: %d admitted, want %d", name, got, c.want)
		}
	}
}

func TestAPenaltyPostsToItsWebhookOnce(t *testing.T) {
	posted := make(chan string, unlimited)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { posted <- r.URL.Path }))
	defer receiver.Close()
	s := inline(t, `{key: k, rate_limit: {limits: 2/hour, penalty: {after: 2, within: 1h, for: 1d, limits: 1/day, webhook: "`+receiver.URL+`/hook"}}}`,
		rules.Options{WaitForWebhooks: true, Log: slog.New(slog.DiscardHandler)})
	for range 10 {
		getCheck(s, "domain=d&k=v")
	}
	if len(posted) != 1 || <-posted != "/hook" || s.Counts()["d.k"].Penalties != 1 {
		t.Errorf("posted %d more times; counted %+v", len(posted), s.Counts())
	}
}

func TestMistakesNameTheFileAndTheLine(t *testing.T) {
	for third, want := range map[string]string{
		"- {key: first}":                          "same key and value",
		`- {key: ""}`:                             "cannot be empty",
		"- {value: v}":                            "key: is required",
		"- text":                                  "expected fields",
		"- {key: k, shadowmode: true}":            `"shadow_mode"`,
		"- {key: k, share_threshold: true}":       "a * in it",
		"- {key: k, ipv6_prefix: 200}":            "128",
		"- {key: k, rate_limit: {}}":              "unit: is required",
		"unit: decade":                            "not one of",
		"unit: day, requests_per_unit: -1":        "requests_per_unit",
		"unit: day, unlimited: true":              "cannot go with",
		"unit: day, limits: 1/day":                "refuses everything",
		"unit: day, soft_percent: 5":              "above zero",
		"unit: day, replaces: [{}]":               "name: is required",
		"unit: day, name: n, replaces: [name: n]": "itself",
		"limits: []":                              "is empty",
		"limits: [often]":                         "not a rate",
		"limits: 1/day, algorithm: magic":         "unknown algorithm",
		"limits: 1/day, burst: 2":                 "belongs to one limit",
		"limits: {rate: 1/day, burst: 2, algorithm: sliding-log}":                             "only a token-bucket",
		"limits: {rate: 1/day, zone: Mars/Base}":                                              "time zone",
		"limits: 9/day, algorithm: leaky-bucket, soft_percent: 50":                            "cannot be soft",
		"limits: 1/day, penalty: {after: 1, within: 1m, limits: 1/week}":                      "for: is required",
		"limits: 1/day, penalty: {after: 1, within: 1m, for: 1h, limits: 1/week, webhook: x}": "http or https",
	} {
		if !strings.HasPrefix(third, "-") {
			third = "- {key: k, rate_limit: {" + third + "}}"
		}
		_, err := rules.Parse("r.yaml", []byte("descriptors:\n- key: first\n"+third+"\ndomain: d\n"))
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "r.yaml:3:") || !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %q", third, got, want)
		}
	}
}

func TestALimitThatTheStoreCannotHoldIsNamedByLine(t *testing.T) {
	set, err := rules.Parse("r.yaml", []byte("domain: d\ndescriptors:\n- {key: k, rate_limit: {limits: 1/day}}"))
	must(t, err)
	store := gateclienttest.New()
	store.CheckErr = errors.New("too long a log")
	_, err = rules.New(set, rules.Options{Store: store})
	if !strings.HasPrefix(fmt.Sprint(err), "r.yaml:3:") {
		t.Errorf("got %v", err)
	}
}

func TestTheManualsSamplesLoad(t *testing.T) {
	page, err := os.ReadFile("../../../docs/inbound.md")
	must(t, err)
	blocks := strings.Split(string(page), "```yaml")[1:]
	if len(blocks) == 0 {
		t.Fatal("the page has no sample")
	}
	for _, block := range blocks {
		sample, _, _ := strings.Cut(block, "```")
		_, err := rules.Parse("inbound.md", []byte(sample))
		must(t, err)
	}
}

func TestDirectories(t *testing.T) {
	dir := t.TempDir()
	if _, err := rules.Load(dir); !strings.Contains(fmt.Sprint(err), "no .yaml") {
		t.Errorf("an empty directory: %v", err)
	}
	write(t, filepath.Join(dir, "a.yaml"), "\ufeffdomain: a\r\n")
	write(t, filepath.Join(dir, ".a.yaml"), "domain: a")
	write(t, filepath.Join(dir, "a.yaml~"), "domain: a")
	must(t, os.Symlink(write(t, filepath.Join(t.TempDir(), "real"), "domain: b"), filepath.Join(dir, "b.YML")))
	set, err := rules.Load(dir)
	must(t, err)
	if domains, _ := set.Size(); domains != 2 {
		t.Errorf("%d domains", domains)
	}
	write(t, filepath.Join(dir, "c.yaml"), "\ndomain: a")
	if _, err := rules.Load(dir); !strings.Contains(fmt.Sprint(err), "c.yaml:2:") || !strings.Contains(fmt.Sprint(err), "a.yaml") {
		t.Errorf("a repeated domain: %v", err)
	}
}

// A journal is a log that a test reads while it is written.
type journal struct {
	sync.Mutex
	strings.Builder
}

func (j *journal) Write(p []byte) (int, error) {
	j.Lock()
	defer j.Unlock()
	return j.Builder.Write(p)
}

func (j *journal) count(text string) int {
	j.Lock()
	defer j.Unlock()
	return strings.Count(j.String(), text)
}

func TestReloadKeepsCountsAndABadEditKeepsTheRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "d.yaml")
		log := new(journal)
		edit := func(rate string) {
			write(t, path, "domain: d\ndescriptors:\n- {key: k, rate_limit: {limits: "+rate+"}}")
			time.Sleep(5 * time.Second)
		}
		edit("3/hour")
		s := load(t, path, rules.Options{Log: slog.New(slog.NewTextHandler(log, nil))})
		go s.Watch(t.Context())
		admits(t, s, "domain=d&k=a", 3)

		edit("5/hour")
		admits(t, s, "domain=d&k=a", 2)
		edit("5/fortnight")
		admits(t, s, "domain=d&k=b", 5)
		must(t, os.Remove(path))
		time.Sleep(5 * time.Second)
		admits(t, s, "domain=d&k=c", 5)
		edit("6/hour")
		admits(t, s, "domain=d&k=a", 1)

		if log.count("d.yaml:3:") != 1 || log.count("not reloaded") != 2 || log.count("were reloaded") != 2 {
			t.Errorf("logged:\n%s", log.String())
		}
		got := s.Counts()["d.k"]
		want := (inbound.Counts{Allowed: 16, Refused: 5})
		if got != want {
			t.Errorf("counted %+v", got)
		}
	})
}

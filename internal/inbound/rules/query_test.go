package rules_test

import (
	"log/slog"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/inbound/rules"
	"github.com/sluice/sluice/internal/testkit/gateclienttest"
)

const usersAndPaths = `{key: user, rate_limit: {limits: 10/hour}}, {key: ip, rate_limit: {limits: 3/hour}},
  {key: path, value: /login, descriptors: [{key: ip, rate_limit: {limits: 2/hour}}]}`

func TestEveryDescriptorOfACheckIsCounted(t *testing.T) {
	for pairs, want := range map[string]struct{ admitted, annHasLeft int }{
		"user=ann&descriptor&ip=1":             {3, 7},
		"descriptor=&ip=1&descriptor&user=ann": {3, 7},
		"user=ann&domain=d&ip=1":               {3, 7},
		"user=ann&ip=1":                        {3, 7},
		"ip=1&user=ann":                        {3, 7},
		"user=bob&user=ann":                    {10, 0},
		"user=ann&user=ann":                    {5, 0},
		"path=/login&ip=1&user=ann":            {2, 8},
		"user=ann&path=/login&ip=1":            {2, 8},
		"path=/login&descriptor&ip=1":          {3, 10},
		"unknown=1&descriptor&user=ann":        {10, 0},
		"path=/other&ip=1":                     {3, 10},
		"ip=1&plan=free&user=ann":              {3, 7},
		"plan=free&user=ann":                   {10, 0},
		"user=ann&plan=free":                   {10, 0},
		"a=1&b=2&path=/login&ip=1&c=3":         {2, 10},
		"descriptor&path=/other&ip=1":          {unlimited, 10},
		"user=ann&ip=1&descriptor":             {unlimited, 10}, // separators have the last word
	} {
		s := inline(t, usersAndPaths, rules.Options{Log: slog.New(slog.DiscardHandler)})
		admits(t, s, "domain=d&"+pairs, want.admitted)
		if left := admitted(t, s, "domain=d&user=ann"); left != want.annHasLeft {
			t.Errorf("%s: ann has %d left, want %d", pairs, left, want.annHasLeft)
		}
	}
}

func TestAListIsSplitOnlyWhereTheRulesDoNotDecideIt(t *testing.T) {
	const nested = `{key: ip, rate_limit: {limits: 3/hour}, descriptors: [{key: plan, value: free, rate_limit: {limits: 1/hour}}]},
  {key: path, value: /health, descriptors: [{key: ip}]},
  {key: path, value: /bulk, descriptors: [{key: ip, descriptors: [{key: method, value: POST, rate_limit: {limits: 5/hour}}]}]}`
	for pairs, want := range map[string]int{
		"ip=1&plan=free":              1,
		"ip=1&plan=paid":              unlimited, // plan can only belong to ip
		"path=/health&ip=1":           unlimited, // an exemption
		"path=/bulk&ip=1&method=POST": 5,
		"path=/bulk&ip=1&method=GET":  3,
		"path=/bulk&ip=1":             3,
		"path=/other&ip=1&plan=free":  1,
	} {
		admits(t, inline(t, nested, rules.Options{Log: slog.New(slog.DiscardHandler)}), "domain=d&"+pairs, want)
	}
}

func TestHitsAddendCountsUnderEveryDescriptor(t *testing.T) {
	for query, want := range map[string]struct{ admitted, annHasLeft int }{
		"domain=d&user=ann&hits_addend=4":      {2, 2},
		"hitsAddend=5&domain=d&user=ann":       {2, 0},
		"domain=d&user=ann&hits_addend=0":      {10, 0},
		"domain=d&user=ann&hits_addend=2&ip=1": {1, 8},
		"domain=d&user=ann&ip=1&hits_addend=4": {0, 10},
		"domain=d&user=ann&hits_addend=11":     {0, 10},
	} {
		for _, o := range []rules.Options{{}, {Store: gateclienttest.New()}} {
			s := inline(t, usersAndPaths, o)
			admits(t, s, query, want.admitted)
			if left := admitted(t, s, "domain=d&user=ann"); left != want.annHasLeft {
				t.Errorf("%s: ann has %d left, want %d", query, left, want.annHasLeft)
			}
		}
	}
}

func TestMoreHitsThanALimitEverAllows(t *testing.T) {
	for fields, want := range map[string]struct {
		status          int
		remaining, soft string
	}{
		"rate_limit: {unit: hour, requests_per_unit: 10}":     {429, "10", ""},
		"rate_limit: {limits: [100/minute, 10/hour]}":         {429, "10", ""},
		"rate_limit: {limits: {rate: 100/second, burst: 11}}": {429, "11", ""},
		"rate_limit: {limits: 10/hour, soft_percent: 10}":     {429, "10", ""},
		"rate_limit: {limits: 10/hour, soft_percent: 20}":     {200, "0", "true"},
		"rate_limit: {limits: 10/hour}, shadow_mode: true":    {200, "", ""},
		"rate_limit: {unlimited: true}":                       {200, "", ""},
	} {
		w := getCheck(inline(t, "{key: k, "+fields+"}", rules.Options{}), "domain=d&k=v&hits_addend=12")
		h := w.Header()
		if w.Code != want.status || h.Get("X-RateLimit-Remaining") != want.remaining || h.Get("X-RateLimit-Soft-Exceeded") != want.soft {
			t.Errorf("%s: got %d %v", fields, w.Code, h)
		}
		if w.Code == http.StatusTooManyRequests && (h.Get("Retry-After") == "0" || !strings.Contains(w.Body.String(), "at once")) {
			t.Errorf("%s: got %v %s", fields, h, w.Body)
		}
	}
}

func TestHitsThatOnlyAPenaltyCannotHoldWaitForItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := inline(t, "{key: k, rate_limit: {limits: 5/second, penalty: {after: 1, within: 1m, for: 1h, limits: 1/minute}}}",
			rules.Options{Log: slog.New(slog.DiscardHandler)})
		const query = "domain=d&k=v&hits_addend=5"
		admits(t, s, query, 1)
		time.Sleep(10 * time.Minute)
		if w := getCheck(s, query); w.Code != 429 || w.Header().Get("Retry-After") != "3000" {
			t.Errorf("got %d %v", w.Code, w.Header())
		}
		time.Sleep(50 * time.Minute)
		admits(t, s, query, 1)
	})
}

func TestWhatCannotBeCountedIsRefusedByName(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "d.yaml"), "domain: d\ndescriptors: ["+oneAnHour+"]")
	write(t, filepath.Join(dir, "e.yaml"), "domain: e\ndescriptors: [{key: limit, descriptors: [{key: hits_addend, rate_limit: {limits: 2/hour}}]}]")
	s := load(t, dir, rules.Options{})
	for pairs, want := range map[string]string{
		"hits_addend=-1": "whole number", "hits_addend=1.5": "whole number", "hits_addend=": "whole number",
		"hits_addend=99999999999999999999": "whole number", "hits_addend=1&hitsAddend=2": "twice",
		"domain=e&limit=1": "second domain", "descriptor=k:w": "descriptor", "descriptors[1].k=w": "descriptors[1].k",
		"limit.unit=day": "limit.unit", "is_negative_hits=true": "is_negative_hits",
	} {
		if w := getCheck(s, "domain=d&k=v&"+pairs); w.Code != 400 || !strings.Contains(w.Body.String(), want) {
			t.Errorf("%s: got %d %s", pairs, w.Code, w.Body)
		}
	}
	admits(t, s, "domain=d&k=v", 1)
	admits(t, s, "domain=e&limit=a&hits_addend=b", 2) // a rule's own keys stay keys
}

func TestADescriptorThatNoRuleCouldMatchDoesNotPassInSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := new(journal)
		s := inline(t, usersAndPaths, rules.Options{Log: slog.New(slog.NewTextHandler(log, nil))})
		for query, want := range map[string]string{
			"domain=d&user=ann":                             "",
			"domain=d&path=/other":                          "",
			"domain=d&user=secret&cost=5":                   "2",
			"domain=typo&user=secret":                       "1",
			"domain=d&user=a&descriptor&x=1&descriptor&y=2": "2, 3",
		} {
			if w := getCheck(s, query); w.Code != 200 || w.Header().Get("Sluice-Unmatched") != want {
				t.Errorf("%s: got %d %v", query, w.Code, w.Header())
			}
		}
		time.Sleep(time.Minute)
		getCheck(s, "domain=d&user=secret&hits=secret")
		if log.count("no rule") != 2 || log.count("keys=hits") != 1 || log.count("secret") != 0 {
			t.Errorf("logged:\n%s", log.String())
		}
	})
}

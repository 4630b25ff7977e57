package reply_test

import (
	"bytes"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/reply"
)

// FuzzReply reads a saved response by a preset's rules, and checks what must hold of any verdict.
func FuzzReply(f *testing.F) {
	names := append(config.Presets(), "")
	var rules []*reply.Rules
	for i, name := range names {
		rules = append(rules, presetRules(f, name))
		for _, c := range providerCases[name] {
			f.Add(uint8(i), uint8(1), savedForm(strings.TrimPrefix(c.reply, "GET ")))
		}
	}
	for i, seed := range []string{
		"303 | Location: /a | Retry-After: 3", "302 | Location: /a", "202 | Retry-After: Thu, 15 Jan 2026 12:02:00 GMT",
		"200 | Age: 3 | X-RateLimit-Policy: 1;w=1, 9;w=60 | X-RateLimit-Remaining: 0, 5 | X-RateLimit-Reset: 7, 1768478404000000",
		`429 | RateLimit: "a";r=0;t=2 | RateLimit-Policy: "a";w=60`, "100 Continue\n\nHTTP/1.1 429\nRetry-After: PT1M",
	} {
		f.Add(uint8(len(names)-1), uint8(i*5), savedForm(seed))
	}

	methods := []string{http.MethodGet, http.MethodPost, http.MethodDelete, ""}
	now := time.Date(2026, 1, 15, 12, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, preset, call uint8, saved []byte) {
		resp, err := reply.ParseSaved(saved)
		if err != nil {
			return
		}
		if !bytes.HasSuffix(saved, resp.Body) {
			t.Fatalf("the body %q is not the file's end", resp.Body)
		}
		resp.Request = reply.Request{Method: methods[call%4], MaybeDelivered: call&4 != 0}
		resp.Damage = reply.Damage(call >> 3 % 4)
		resp.MayFollow = call&32 == 0
		v := rules[int(preset)%len(rules)].Read(resp, now)

		finished := v.Outcome == reply.OK && v.Redirect == reply.NoRedirect
		seconds := v.WaitSeconds()
		for rule, broken := range map[string]bool{
			"a job succeeds if, and only if, it is done": finished != (v.Effect == reply.Done),
			"a throttle did nothing":                     v.Outcome == reply.Throttled && v.Effect != reply.NotDone,
			"a read is never in doubt":                   !resp.Request.Writes() && v.Effect == reply.Unknown,
			"only what was not done is resent":           v.Redirect == reply.Resend && v.Effect != reply.NotDone,
			"a redirect is followed only if it may be":   v.Redirect != reply.NoRedirect && !resp.MayFollow,
			"a pause is in range":                        v.Wait < 0 || v.Wait > reply.SaturatedWait || math.IsNaN(seconds) || math.IsInf(seconds, 0),
			"a job's wait is in range":                   v.JobWait < 0 || v.JobWait > reply.SaturatedWait,
		} {
			if broken {
				t.Fatalf("%s: %+v", rule, v)
			}
		}
		for _, c := range v.Counts {
			if c.Remaining < 0 || c.Reset < 0 || c.Period < 0 {
				t.Fatalf("%+v", c)
			}
		}
	})
}

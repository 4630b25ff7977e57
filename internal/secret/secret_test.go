package secret

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestCheck(t *testing.T) {
	for _, c := range []struct {
		text, fault string
		has, perKey bool
	}{
		{text: "plain $5 {key}"},
		{text: "$${env:X}"},
		{text: "Token ${env:X}", has: true},
		{text: "{key} ${ssm:/a/b:3}", has: true},
		{text: "${ssm:/t/{key}}", has: true, perKey: true},
		{text: "${secretsmanager:arn:aws:secretsmanager:r:1:secret:t#{key}}", has: true, perKey: true},
		{text: "${TOKEN}", fault: "${env:NAME}"},
		{text: "${env:X", fault: "closing"},
		{text: "${ssm:/a/${env:X}}", fault: "braces"},
		{text: "${ssm:/a/{tenant}}", fault: "braces"},
		{text: "${env:}", fault: "needs a name"},
		{text: "${secretsmanager:a#}", fault: "needs a field"},
		{text: "${env:{key}}", fault: "fixed prefix"},
		{text: "${ssm:/{key}/token}", fault: "fixed prefix"},
		{text: "${ssm:/a:{key}}", fault: "plain name"},
		{text: "${secretsmanager:arn:aws:secretsmanager:r:1:secret:t/{key}}", fault: "plain name"},
	} {
		err := Check(c.text)
		switch {
		case c.fault != "":
			if err == nil || !strings.Contains(err.Error(), c.fault) {
				t.Errorf("Check(%q) = %v, want %q", c.text, err, c.fault)
			}
		case err != nil || Has(c.text) != c.has || PerKey(c.text) != c.perKey:
			t.Errorf("%q: error %v, Has %v, PerKey %v", c.text, err, Has(c.text), PerKey(c.text))
		}
	}
	for _, password := range []string{"a${planted", "a${planted}"} {
		if err := Check(password); err == nil || strings.Contains(err.Error(), "planted") {
			t.Errorf("Check(%q) = %v", password, err)
		}
	}
}

// A vault is a source that counts its reads.
type vault struct {
	value string
	err   error
	delay time.Duration
	reads atomic.Int64
}

func (v *vault) resolver() *Resolver {
	return NewResolver(map[string]Source{SSM: func(_ context.Context, name string) (string, error) {
		v.reads.Add(1)
		time.Sleep(v.delay)
		return strings.ReplaceAll(v.value, "NAME", name), v.err
	}}, nil)
}

func TestAKeyCannotSteerAReference(t *testing.T) {
	v := &vault{value: "NAME"}
	r := v.resolver()
	for _, key := range []string{
		"", ".", "..", "../admin", "a/b", `a\b`, "a..b", ".a", "a.", "a#b", "a:1", "a:AWSPREVIOUS", "a}", "${env:HOME}",
		"{key}", "a b", " a", "a\n", "a%2Fb", "é", "a*", "a\x00", strings.Repeat("a", maxKey+1),
	} {
		if got, err := r.Resolve(t.Context(), "${ssm:/t/{key}}", key, nil); !errors.Is(err, ErrKey) {
			t.Errorf("key %q gave %q, %v", key, got, err)
		}
	}
	if n := v.reads.Load(); n != 0 {
		t.Errorf("refused keys caused %d reads", n)
	}
	for _, key := range []string{"a", "A", "a-b", "a_b", "a.b", "shop.example.com"} {
		if got, err := r.Resolve(t.Context(), "${ssm:/t/{key}}", key, nil); got != "/t/"+key {
			t.Errorf("key %q gave %q, %v", key, got, err)
		}
	}
}

func TestResolve(t *testing.T) {
	t.Setenv("SLUICE_TEST_LINE", "planted ${env:HOME}\r\n")
	t.Setenv("SLUICE_TEST_JSON", `{"a.b": "planted", "pin": 12345678901234567890, "deep": {"x": "planted"}, "no": null}`)
	t.Setenv("SLUICE_TEST_EMPTY", "")
	r := NewResolver(nil, nil)
	for text, want := range map[string]string{
		"<${env:SLUICE_TEST_LINE}> $${x} {key}": "<planted ${env:HOME}> ${x} {key}",
		"${env:SLUICE_TEST_JSON#{key}}":         "planted",
		"${env:SLUICE_TEST_JSON#pin}":           "12345678901234567890",
	} {
		if got, err := r.Resolve(t.Context(), text, "a.b", nil); got != want {
			t.Errorf("%s gave %q, %v; want %q", text, got, err, want)
		}
	}
	for _, text := range []string{
		"${env:SLUICE_TEST_UNSET}", "${env:SLUICE_TEST_EMPTY}", "${env:SLUICE_TEST_LINE#a}", "${ssm:/no/source}",
		"${env:SLUICE_TEST_JSON#deep}", "${env:SLUICE_TEST_JSON#no}", "${env:SLUICE_TEST_JSON#absent}",
	} {
		_, err := r.Resolve(t.Context(), text, "", nil)
		if !errors.Is(err, ErrMissing) || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "planted") {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestCacheTimeline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := new(vault)
		r := v.resolver()
		outage := errors.New("throttled")
		for i, step := range []struct {
			wait   time.Duration
			forget bool
			stored string
			err    error
			want   string
			reads  int64
		}{
			{stored: "a", want: "a", reads: 1},
			{wait: cacheTTL - 1, stored: "b", want: "a", reads: 1},
			{wait: 1, stored: "b", want: "b", reads: 2},
			{forget: true, stored: "c", want: "c", reads: 3},
			{forget: true, stored: "c", want: "c", reads: 4},
			{forget: true, stored: "d", want: "c", reads: 4}, // the last read was in vain
			{wait: rereadAfter - 1, stored: "d", want: "c", reads: 4},
			{wait: 1, stored: "d", want: "d", reads: 5},
			{wait: cacheTTL, err: outage, want: "d", reads: 6},
			{forget: true, err: outage, want: "d", reads: 6},
			{wait: rereadAfter, err: ErrMissing, reads: 7}, // deleted: the old value must go
			{forget: true, stored: "e", reads: 7},
			{wait: rereadAfter, stored: "e", want: "e", reads: 8},
		} {
			time.Sleep(step.wait)
			v.value = step.stored
			v.err = step.err
			if step.forget {
				r.Forget("${ssm:/x}", "")
			}
			got, err := r.Resolve(t.Context(), "${ssm:/x}", "", nil)
			if got != step.want || (err != nil) != (got == "") || v.reads.Load() != step.reads {
				t.Fatalf("step %d: %q, %v after %d reads; want %q after %d", i, got, err, v.reads.Load(), step.want, step.reads)
			}
		}
	})
}

func TestOneReadServesAllEvenIfItsCallerLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := &vault{value: "a", delay: time.Second}
		r := v.resolver()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := r.Resolve(ctx, "${ssm:/x}", "", nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the impatient caller got %v", err)
		}
		var all sync.WaitGroup
		for range 50 {
			all.Go(func() {
				if got, err := r.Resolve(t.Context(), "${ssm:/x}", "", nil); got != "a" {
					t.Errorf("got %q, %v", got, err)
				}
			})
		}
		all.Wait()
		if n := v.reads.Load(); n != 1 {
			t.Errorf("%d reads", n)
		}
	})
}

func TestCacheIsBounded(t *testing.T) {
	r := (&vault{value: "a"}).resolver()
	for i := range maxCached + 10 {
		if _, err := r.Resolve(t.Context(), "${ssm:/t/{key}}", strconv.Itoa(i), nil); err != nil {
			t.Fatal(err)
		}
	}
	if n := r.cache.Len(); n != maxCached {
		t.Errorf("%d entries", n)
	}
}

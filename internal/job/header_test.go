package job

import (
	"maps"
	"testing"
)

func TestAHeadersSpellingSurvivesStorageAndIsNotContent(t *testing.T) {
	spelled := mustParse(t, `{"path": "/a", "headers": {"SOAPAction": "a", "x-b": "b", "X-C": "c"}}`)
	canonical := mustParse(t, `{"path": "/a", "headers": {"Soapaction": "a", "X-B": "b", "X-C": "c"}}`)
	if spelled.Digest() != canonical.Digest() || !maps.Equal(spelled.Headers, canonical.Headers) {
		t.Errorf("%+v differs from %+v", spelled, canonical)
	}
	back := mustParse(t, string(spelled.AppendJSON(nil)))
	if want := map[string]string{"Soapaction": "SOAPAction", "X-B": "x-b"}; !maps.Equal(back.HeaderSpellings, want) {
		t.Errorf("got %v, want %v", back.HeaderSpellings, want)
	}
}

func TestDefaultHeadersKeepTheirOwnSpelling(t *testing.T) {
	j := mustParse(t, `{"path": "/a", "headers": {"X-A": "own"}}`)
	defaults := mustParse(t, `{"path": "/a", "headers": {"x-a": "default", "x-b": "default"}}`)
	j.AddDefaultHeaders(&defaults)
	if got := j.spelledHeaders(); !maps.Equal(got, map[string]string{"X-A": "own", "x-b": "default"}) {
		t.Errorf("got %v", got)
	}
}

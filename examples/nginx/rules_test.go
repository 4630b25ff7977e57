// Package nginx_test runs nginx.conf and rules.yaml as they are shipped.
package nginx_test

import (
	"testing"

	"github.com/sluice/sluice/internal/inbound/rules"
)

func loadRules(t *testing.T) *rules.Service {
	t.Helper()
	set, err := rules.Load("rules.yaml")
	if err != nil {
		t.Fatal(err)
	}
	service, err := rules.New(set, rules.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return service
}

func TestTheRulesCoverWhatNginxAsks(t *testing.T) {
	a := loadRules(t).Check(t.Context(), "web", rules.Descriptor{{Key: "remote_address", Value: "192.0.2.1"}})
	if !a.Allowed || a.Remaining != 19 {
		t.Errorf("got %+v", a)
	}
}

package config

import (
	"testing"

	"github.com/sluice/sluice/internal/job"
)

func TestStripeTakesFormsUnderV1(t *testing.T) {
	const (
		asJSON = "application/json"
		asForm = job.FormType
	)
	for _, c := range []struct{ fields, path, want string }{
		{"", "/v1/customers", asForm},
		{"", "v1/customers?expand[]=x", asForm},
		{"", "/v2/core/accounts", asJSON},
		{"", "/v2/v1/x", asJSON},
		{"", "/v10/x", asJSON},
		{"url: https://api.stripe.com/v1", "/customers", asForm},
		{"url: https://api.stripe.com/v1/", "customers", asForm},
		{"url: https://api.stripe.com/v1/customers", "/cus_1", asForm},
		{"url: https://api.stripe.com/v2", "/core/accounts", asJSON},
		{"url: https://gateway.test/stripe", "/v1/customers", asForm},
		{"url: https://gateway.test/stripe", "/v2/core/accounts", asJSON},
		{"url: https://gateway.test/stripe/v1", "/customers", asForm},
		{"forms: off", "/v1/customers", asJSON},
		{"headers: {Content-Type: application/json}", "/v1/customers", asJSON},
	} {
		if got := contentTypeOf(t, "preset: stripe | "+c.fields, `"body":{},"path":"`+c.path+`"`); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

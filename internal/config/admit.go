package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/secret"
)

// Admit returns a job's API. If this configuration could never send the job, it returns
// a *job.Error instead. It changes nothing but an empty j.API, which it fills in if
// there is only one API. It does not repeat [job.Job.Check].
func (c *Config) Admit(j *job.Job) (*API, error) {
	api, err := c.AdmitPermit(j)
	if err != nil {
		return nil, err
	}
	if err := api.admitMissingKey(j); err != nil {
		return nil, err
	}
	if err := api.admitBody(j); err != nil {
		return nil, err
	}
	return api, nil
}

// AdmitPermit is [Config.Admit] for a call that the permit's holder makes itself. The
// holder supplies the tenant's header and the body, so neither a missing key nor the
// body is checked.
func (c *Config) AdmitPermit(j *job.Job) (*API, error) {
	api, err := c.Find(j.API)
	if err != nil {
		return nil, err
	}
	j.API = api.Name

	if err := api.admitKey(j); err != nil {
		return nil, err
	}
	if err := api.admitHeaders(j); err != nil {
		return nil, err
	}
	if err := api.admitQuery(j); err != nil {
		return nil, err
	}
	if err := api.admitCosts(j); err != nil {
		return nil, err
	}
	for _, name := range j.Notify {
		if _, ok := c.Targets[name]; !ok {
			return nil, refuse("notify", "%s", unknownName("target", name, c.Targets))
		}
	}
	return api, nil
}

func refuse(field, format string, args ...any) error {
	return &job.Error{Field: field, Message: fmt.Sprintf(format, args...)}
}

// Find returns the API of that name, or for no name the only one there is. The
// error is a *job.Error.
func (c *Config) Find(name string) (*API, error) {
	if name == "" && len(c.APIs) == 1 {
		for _, only := range c.APIs {
			return only, nil
		}
	}
	if api, ok := c.APIs[name]; ok {
		return api, nil
	}
	if name == "" {
		names := slices.Sorted(maps.Keys(c.APIs))
		return nil, refuse("api", "is required where there are several APIs: %s", strings.Join(names, ", "))
	}
	return nil, refuse("api", "%s", unknownName("API", name, c.APIs))
}

func (a *API) admitKey(j *job.Job) error {
	if a.KeyHeader != "" && j.Key != "" {
		// A server trims a header, and would see one tenant where Sluice counts two.
		if strings.TrimSpace(j.Key) != j.Key || job.CheckHeader("Key", j.Key) != nil {
			return refuse("key",
				"goes in the header %s, so it cannot start or end with a space or hold a control character",
				a.KeyHeader)
		}
	}
	if slices.ContainsFunc(a.SecretTexts(), secret.PerKey) {
		if err := secret.CheckKey(j.Key); err != nil {
			return refuse("key", "%v", err)
		}
	}
	return nil
}

func (a *API) admitHeaders(j *job.Job) error {
	// The first header by name is reported, so that a job always gets the same error.
	var first, why string
	for name := range j.Headers {
		reason := a.whyReserved(name)
		if reason != "" && (first == "" || name < first) {
			first = name
			why = reason
		}
	}
	if first == "" {
		return nil
	}
	return refuse("headers."+first, "a job cannot set this header: %s", why)
}

// whyReserved returns the reason why a job may not set a header, or "" if it may.
func (a *API) whyReserved(name string) string {
	switch {
	case sameHeader(name, a.Auth.header()):
		return "it carries the API's credentials"
	case sameHeader(name, a.KeyHeader):
		return "it carries the job's key"
	}
	for configured, value := range a.Headers {
		if sameHeader(name, configured) && secret.Has(value) {
			return "the configuration puts a secret in it"
		}
	}
	return ""
}

// sameHeader compares names as CGI-style gateways do, which read "_" as "-".
func sameHeader(a, b string) bool {
	return len(a) == len(b) && strings.EqualFold(strings.ReplaceAll(a, "_", "-"), strings.ReplaceAll(b, "_", "-"))
}

// admitQuery refuses a parameter that would replace one in the API's url, or its
// credentials. A job can have parameters both in Query and after the "?" in Path.
func (a *API) admitQuery(j *job.Job) error {
	if a.URL != nil && a.URL.RawQuery != "" {
		if _, err := j.URL(a.URL); err != nil {
			return err
		}
	}
	if a.Auth == (Auth{}) {
		return nil
	}
	for _, p := range j.Query {
		if a.Auth.ownsParam(p.Name) {
			return refuse("query."+p.Name, "a job cannot set this parameter: it would replace the API's credentials")
		}
	}
	_, query, _ := strings.Cut(j.Path, "?")
	isSeparator := func(r rune) bool { return r == '&' || r == ';' }
	for pair := range strings.FieldsFuncSeq(query, isSeparator) {
		name, _, _ := strings.Cut(pair, "=")
		name = percentDecode(name)
		if a.Auth.ownsParam(name) {
			return refuse("path", "a job cannot set the parameter %s: it would replace the API's credentials", name)
		}
	}
	return nil
}

// ownsParam reports whether a server might take a query parameter for the credentials.
func (a *Auth) ownsParam(name string) bool {
	if a.APIKey == nil {
		// RFC 6750 lets a bearer token go in the query.
		return a.Basic == nil && strings.EqualFold(name, "access_token")
	}
	if a.APIKey.Query == "" {
		return false
	}
	// PHP and Rails read "key[]" as the parameter "key".
	array, _, _ := strings.Cut(strings.Trim(name, " +"), "[")
	return strings.EqualFold(name, a.APIKey.Query) || strings.EqualFold(array, a.APIKey.Query)
}

// admitCosts refuses a job that lacks a cost which a limit counts, or whose cost could
// never be granted.
func (a *API) admitCosts(j *job.Job) error {
	for limit := range a.costLimits(j.Key) {
		if !Covers(limit.Match, methodOf(j), j.Path) {
			continue
		}
		amount, declared := j.Cost[limit.Counts]
		_, estimated := a.estimates[limit.Counts]
		if !declared && !estimated && !costsOne(limit.Counts, j) {
			return refuse("cost", "the limit %s needs %s", limit, missingCost(limit.Counts, j))
		}
		quota := limit.Quota(j.Urgent)
		switch {
		case amount > limit.Capacity():
			return refuse("cost", "%d is more than the limit %s ever allows at once, which is %d",
				amount, limit, limit.Capacity())
		case amount > quota:
			return refuse("cost", "%d is more than the %d that the limit %s leaves for jobs without high priority",
				amount, quota, limit)
		}
	}
	return nil
}

// costsOne reports whether a job counts as 1 against a limit on the named cost. That is
// so if the limit counts the plain "cost" and the job states no cost at all. No such
// default would make sense for a named cost, such as tokens.
func costsOne(name string, j *job.Job) bool {
	return name == "cost" && len(j.Cost) == 0
}

// missingCost says what a job must add to state the named cost.
func missingCost(name string, j *job.Job) string {
	need := fmt.Sprintf(`"cost": {%q: N}`, name)
	if name == "cost" {
		need = `"cost": N`
	}
	given := slices.Sorted(maps.Keys(j.Cost))
	switch {
	case len(given) == 0:
		return need + " in the job, or an estimate in the configuration"
	case slices.Equal(given, []string{"cost"}):
		return need + ", not a bare number"
	default:
		return fmt.Sprintf("%s, and the job has only %q", need, strings.Join(given, ", "))
	}
}

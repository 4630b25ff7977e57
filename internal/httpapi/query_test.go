package httpapi_test

import (
	"testing"

	"github.com/sluice/sluice/internal/cli/strictapi"
)

func TestAQueryParameterIsNeverPassedOver(t *testing.T) {
	withDriver(t, "limits: [2/minute]", strictapi.Options{}, func(d driver) {
		permit := d.acquire("")
		for _, c := range []struct{ method, target, body, field string }{
			{"POST", "/v1/jobs?dryrun", `{"path": "/"}`, "dryrun"},
			{"POST", "/v1/calls?dry_run", `{"path": "/"}`, "dry_run"},
			{"DELETE", "/v1/jobs/a?kye=b", "", "kye"},
			{"POST", "/v1/permits?wait_s=5", "", "wait_s"},
			{"POST", "/v1/permits?key=%0A", "", "key"},
			{"DELETE", permit + "?status=429", "", "status"},
		} {
			if problem := expect(d.t, d.Do(c.method, c.target, c.body), 400); problem.Get("field").Str != c.field {
				d.t.Errorf("%s %s: %s", c.method, c.target, problem)
			}
		}
		expect(d.t, d.Do("POST", "/v1/permits?X-Amz-Signature=0", ""), 201) // so none of those spent a slot
	})
}

func TestTheQueryNamesTheKeyWhereTheBodyDoesNot(t *testing.T) {
	withDriver(t, "limits: [100/minute]", strictapi.Options{}, func(d driver) {
		for route, status := range map[string]int{"/v1/jobs": 202, "/v1/calls": 200, "/v1/permits": 201} {
			for body, want := range map[string]string{`{"path": "/"}`: route + "-q", `{"path": "/", "key": "` + route + `"}`: route} {
				answer := expect(d.t, d.Do("POST", route+"?api=books&key="+route+"-q", body), status)
				if answer.Get("key").Str != want {
					d.t.Errorf("%s with %s: %s, want the key %q", route, body, answer, want)
				}
			}
		}
	})
}

func TestAHandBackMayRepeatThePermitAndListItsHeaders(t *testing.T) {
	withDriver(t, "limits: [100/minute]", strictapi.Options{}, func(d driver) {
		permit := d.acquire(`{"key": "a"}`)
		expect(d.t, d.Do("DELETE", permit, `{"status": 429, "headers": ["Retry-After", "300"]}`), 400)
		d.handBack(permit+"?api=books&key=a", `{"api": "books", "key": "a", "status": 429, "headers": [["Retry-After", "300"]]}`)
		if wait := d.denied(`{"key": "a"}`, "pause"); wait < 300 {
			d.t.Errorf("the wait is %v s, and the reply asked for 300", wait)
		}
	})
}

package cli

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/testkit/apitest"
)

func TestSendAsksTheServerHowToEscape(t *testing.T) {
	var api bodyLog
	site := apitest.New(t, apitest.Options{
		Config:   "apis: {books: {url: 'https://books.test', limits: [1000/second], forms: /sms}}",
		Provider: answering(api.answer), Token: "sesame",
	}).Run()
	args := []string{"send", "-", "--server", site.Listen(), "--wait", "--path", "/{to}", "--body", "name={name}"}
	execute(t, companies, args...).exits(exitUsage, "the server wants its token")
	execute(t, companies, append(args, "--token", "sesame")...).exits(0)
	api.expect(t, "/notes"+asText, "/sms"+asForm)
}

func TestSendToAnOlderServerWarns(t *testing.T) {
	old := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/jobs" {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		_, _ = io.WriteString(w, `[{"id":"a","state":"queued"}]`)
	}))
	defer old.Close()
	args := []string{"send", "-", "--server", old.URL, "--path", "/sms", "--body", "name={name}"}
	execute(t, "name\nAnn\n", args...).exits(0, "the server is an older one")
	execute(t, "name\n50%\n", args...).exits(0, "name its type with --header")
	execute(t, "name\nBob & Co\n", append(args, "--header", "Content-Type: "+job.FormType)...).exits(0)
}

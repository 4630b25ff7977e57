// Package rig runs the stack for tests: moto in place of AWS, with the resources
// of template.yaml, and the real function binaries on Lambda's runtime interface
// emulator. Everything listens on loopback and ends with the test.
//
// [ReadTemplate] needs only Go. The rest needs moto_server and aws-lambda-rie on
// PATH, and belongs in tests with the build tag "services".
package rig

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"
)

// The account and region are moto's.
const (
	account = "123456789012"
	region  = "us-east-1"
	// StackName is the name of every stack in tests.
	StackName = "sluice"
)

// A Template is template.yaml as CloudFormation would deploy it: conditions are
// decided, and references replaced. Read it by [gjson] paths.
type Template struct{ gjson.Result }

// ReadTemplate evaluates template.yaml with parameters in place of its defaults.
func ReadTemplate(t testing.TB, parameters map[string]string) Template {
	t.Helper()
	return readTemplate(t, parameters, "https://sqs."+region+".amazonaws.com")
}

func readTemplate(t testing.TB, parameters map[string]string, sqsEndpoint string) Template {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(Root(t), "template.yaml"))
	must(t, err)
	var document yaml.Node
	must(t, yaml.Unmarshal(text, &document))
	e := &evaluator{t: t, parameters: parameters, sqsEndpoint: sqsEndpoint}
	e.source = object(e.plain(*document.Content[0]))
	for name := range parameters {
		if object(e.source["Parameters"])[name] == nil {
			t.Fatalf("template.yaml has no parameter %s", name)
		}
	}
	data, err := json.Marshal(e.evaluate(map[string]any{
		"Globals": e.source["Globals"], "Resources": e.source["Resources"], "Outputs": e.source["Outputs"],
	}))
	must(t, err)
	return Template{gjson.ParseBytes(data)}
}

// Resources returns the properties of each resource of a type, by logical id.
func (tp Template) Resources(kind string) map[string]gjson.Result {
	found := map[string]gjson.Result{}
	for id, resource := range tp.Get("Resources").Map() {
		if resource.Get("Type").Str == kind {
			found[id] = resource.Get("Properties")
		}
	}
	return found
}

// Property returns a function's property, which may come from Globals.
func (tp Template) Property(f Role, path string) gjson.Result {
	own := tp.Get("Resources." + f.logicalID() + ".Properties." + path)
	if own.Exists() {
		return own
	}
	return tp.Get("Globals.Function." + path)
}

// Environment returns the variables that the template gives a function.
func (tp Template) Environment(f Role) map[string]string {
	variables := map[string]string{}
	for _, place := range []string{"Globals.Function", "Resources." + f.logicalID() + ".Properties"} {
		for name, value := range tp.Get(place + ".Environment.Variables").Map() {
			variables[name] = value.String()
		}
	}
	return variables
}

// Outputs returns the stack's outputs.
func (tp Template) Outputs() map[string]string {
	outputs := map[string]string{}
	for name, output := range tp.Get("Outputs").Map() {
		outputs[name] = output.Get("Value").String()
	}
	return outputs
}

// An evaluator knows the intrinsic functions that the template uses, and fails
// the test on any other.
type evaluator struct {
	t           testing.TB
	source      map[string]any
	parameters  map[string]string
	sqsEndpoint string
}

// An intrinsic is a call such as !Ref Table.
type intrinsic struct {
	name     string
	argument any
}

func object(v any) map[string]any {
	m, _ := v.(map[string]any)
	return m
}

func (e *evaluator) plain(node yaml.Node) any {
	name := node.Tag
	if name != "" && !strings.HasPrefix(name, "!!") {
		node.Tag = ""
		return intrinsic{name, e.plain(node)}
	}
	switch node.Kind {
	case yaml.MappingNode:
		m := map[string]any{}
		for i := 0; i < len(node.Content); i += 2 {
			m[node.Content[i].Value] = e.plain(*node.Content[i+1])
		}
		return m
	case yaml.SequenceNode:
		list := []any{}
		for _, item := range node.Content {
			list = append(list, e.plain(*item))
		}
		return list
	}
	var scalar any
	must(e.t, node.Decode(&scalar))
	return scalar
}

// evaluate returns nil for AWS::NoValue, and for a resource or output whose condition is false.
func (e *evaluator) evaluate(v any) any {
	switch v := v.(type) {
	case intrinsic:
		return e.call(v)
	case []any:
		list := []any{}
		for _, item := range v {
			item = e.evaluate(item)
			if item != nil {
				list = append(list, item)
			}
		}
		return list
	case map[string]any:
		condition, ok := v["Condition"].(string)
		if ok && !e.holds(condition) {
			return nil
		}
		m := map[string]any{}
		for name, value := range v {
			value = e.evaluate(value)
			if value != nil {
				m[name] = value
			}
		}
		return m
	}
	return v
}

func (e *evaluator) holds(condition string) bool {
	return e.evaluate(object(e.source["Conditions"])[condition]).(bool)
}

var placeholder = regexp.MustCompile(`\$\{[^}]*\}`)

func (e *evaluator) call(f intrinsic) any {
	arguments, _ := f.argument.([]any)
	switch f.name {
	case "!Ref", "!GetAtt":
		return e.lookUp(f.argument.(string))
	case "!Sub":
		return placeholder.ReplaceAllStringFunc(f.argument.(string), func(p string) string { return fmt.Sprint(e.lookUp(p[2 : len(p)-1])) })
	case "!If":
		if e.holds(arguments[0].(string)) {
			return e.evaluate(arguments[1])
		}
		return e.evaluate(arguments[2])
	case "!Not":
		return !e.evaluate(arguments[0]).(bool)
	case "!Equals":
		return e.evaluate(arguments[0]) == e.evaluate(arguments[1])
	case "!Join":
		return strings.Join(e.evaluate(arguments[1]).([]string), arguments[0].(string))
	}
	e.t.Fatalf("template.yaml uses %s, which the rig does not know", f.name)
	return nil
}

func (e *evaluator) lookUp(name string) any {
	pseudo := map[string]any{"AWS::StackName": StackName, "AWS::Region": region, "AWS::AccountId": account, "AWS::Partition": "aws", "AWS::NoValue": nil}
	if value, ok := pseudo[name]; ok {
		return value
	}
	parameter := object(object(e.source["Parameters"])[name])
	if parameter == nil {
		id, attribute, _ := strings.Cut(name, ".")
		return e.attribute(id, attribute)
	}
	value, given := e.parameters[name]
	if !given {
		value = fmt.Sprint(parameter["Default"])
	}
	if parameter["Type"] == "CommaDelimitedList" {
		return strings.Split(value, ",")
	}
	return value
}

// attribute invents what CloudFormation would return; for !Ref, if name is empty.
func (e *evaluator) attribute(id, name string) string {
	kind := object(object(e.source["Resources"])[id])["Type"]
	physical := physicalName(id)
	switch {
	case name == "FunctionUrl":
		return "https://" + physical + ".lambda-url." + region + ".on.aws/"
	case kind == nil:
		e.t.Fatalf("template.yaml refers to %s, which it does not define", id)
	case kind == "AWS::SQS::Queue" && name == "":
		return e.sqsEndpoint + "/" + account + "/" + physical
	case name != "Arn":
		return physical
	case kind == "AWS::S3::Bucket":
		return "arn:aws:s3:::" + physical
	case kind == "AWS::DynamoDB::Table":
		return arn("dynamodb", "table/"+physical)
	}
	return arn(strings.ToLower(strings.Split(kind.(string), "::")[1]), physical)
}

func physicalName(logicalID string) string { return StackName + "-" + strings.ToLower(logicalID) }

func arn(service, resource string) string {
	return "arn:aws:" + service + ":" + region + ":" + account + ":" + resource
}

// Root returns the folder that holds template.yaml.
func Root(t testing.TB) string {
	dir, err := os.Getwd()
	must(t, err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		_, err := os.Stat(filepath.Join(dir, "template.yaml"))
		if err == nil {
			_, err := os.Stat(filepath.Join(dir, "functions"))
			if err == nil {
				return dir
			}
		}
	}
	t.Fatal("the test is not running inside Sluice's source")
	return ""
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

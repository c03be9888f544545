// Package orderpb holds the events of order.proto. To generate them anew, put
// protoc on the PATH and run "go generate" here.
package orderpb

//go:generate go build -o protoc-gen-go google.golang.org/protobuf/cmd/protoc-gen-go
//go:generate protoc --plugin=./protoc-gen-go --go_out=. --go_opt=paths=source_relative order.proto
//go:generate rm protoc-gen-go

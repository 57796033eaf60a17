// swift-tools-version:5.5
// The C library with an exported model, for Swift. First run:
//     edgeser export --format c -o firmware_notes/c/model/emotion.c
import PackageDescription

let package = Package(
    name: "Edgeser",
    products: [.library(name: "Edgeser", targets: ["Edgeser"])],
    targets: [
        .target(
            name: "Edgeser",
            path: "firmware_notes/c",
            exclude: ["src/labels.c", "src/model_onnxruntime.c"],
            sources: ["src", "model/emotion.c"],
            publicHeadersPath: "include"
        )
    ]
)

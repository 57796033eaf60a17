plugins {
    id("com.android.library")
}

android {
    namespace = "edgeser.library"
    compileSdk = 35

    defaultConfig {
        minSdk = 23
        consumerProguardFiles("proguard.txt")
        // The debug variant would otherwise compile the model without optimisation.
        externalNativeBuild.cmake.cFlags += "-O2"
    }

    externalNativeBuild.cmake.path = file("src/main/cpp/CMakeLists.txt")
}

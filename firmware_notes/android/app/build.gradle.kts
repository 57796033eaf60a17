plugins {
    id("com.android.application")
}

android {
    namespace = "edgeser.demo"
    compileSdk = 35

    defaultConfig {
        minSdk = 23
        targetSdk = 35
        versionCode = 1
    }
}

dependencies {
    implementation(project(":library"))
}
